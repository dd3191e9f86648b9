-- The tax on large purchases, from Avro to Avro.

CREATE STREAM purchases (
  buyer VARCHAR KEY, `id` VARCHAR, `customer` VARCHAR, `merchant` VARCHAR, `category` VARCHAR, `country` VARCHAR,
  `amount_cents` BIGINT, `time` BIGINT
) WITH (KAFKA_TOPIC = 'purchases', VALUE_FORMAT = 'AVRO_NOSR');

CREATE STREAM taxed WITH (KAFKA_TOPIC = 'out') AS
  SELECT buyer, `id`, `country`, `amount_cents` / 5 AS `tax_cents` FROM purchases WHERE `amount_cents` >= 50000;
