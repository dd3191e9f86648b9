SET 'dead-letter' = 'failed';

CREATE STREAM orders (
    id BIGINT KEY,
    customer STRUCT<name VARCHAR, address STRUCT<city VARCHAR>>,
    items ARRAY<STRUCT<sku VARCHAR, price DECIMAL(8, 2), quantity INT>>,
    tags MAP<VARCHAR, VARCHAR>,
    timestamp TIMESTAMP
) WITH (KAFKA_TOPIC = 'orders', VALUE_FORMAT = 'JSON', TIMESTAMP = 'timestamp');

CREATE STREAM summaries AS
    SELECT id, customer->address->city, tags['gift'] AS `gift note`, ARRAY_LENGTH(items) AS lines,
        items[-1]->sku AS last_sku, FORMAT_TIMESTAMP(timestamp, 'yyyy-MM-dd') AS day, ROWTIME AS at,
        STRUCT(who := UCASE(customer->name), due := TIMESTAMPADD(DAYS, 1, timestamp)) AS bill
    FROM orders;

CREATE STREAM lines WITH (KAFKA_TOPIC = 'lines') AS
    SELECT id, EXPLODE(items)->sku AS sku, EXPLODE(items)->price * EXPLODE(items)->quantity AS amount
    FROM orders;

CREATE STREAM pairs AS
    SELECT id, EXPLODE(MAP_KEYS(tags)) AS tag, EXPLODE(ARRAY[1, 2]) AS place FROM orders WHERE id = 3;
