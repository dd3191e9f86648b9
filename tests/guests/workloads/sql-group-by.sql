-- What each merchant has taken.

SET 'cache.max.bytes.buffering' = '10000000';

CREATE STREAM purchases (
  buyer VARCHAR KEY, `id` VARCHAR, `customer` VARCHAR, `merchant` VARCHAR, `category` VARCHAR, `country` VARCHAR,
  `amount_cents` BIGINT, `time` BIGINT
) WITH (KAFKA_TOPIC = 'purchases', VALUE_FORMAT = 'JSON');

CREATE TABLE takings WITH (KAFKA_TOPIC = 'out') AS
  SELECT `merchant`, COUNT(*) AS `purchases`, SUM(`amount_cents`) AS `cents`, MAX(`amount_cents`) AS `largest`
  FROM purchases GROUP BY `merchant`;
