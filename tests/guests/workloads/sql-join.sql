-- Each purchase with its customer.

CREATE STREAM purchases (
  buyer VARCHAR KEY, `id` VARCHAR, `customer` VARCHAR, `merchant` VARCHAR, `category` VARCHAR, `country` VARCHAR,
  `amount_cents` BIGINT, `time` BIGINT
) WITH (KAFKA_TOPIC = 'purchases', VALUE_FORMAT = 'JSON');

CREATE TABLE customers (buyer VARCHAR PRIMARY KEY, `name` VARCHAR, `email` VARCHAR, `tier` VARCHAR, `last_seen` BIGINT)
  WITH (KAFKA_TOPIC = 'customers', VALUE_FORMAT = 'JSON');

CREATE STREAM enriched WITH (KAFKA_TOPIC = 'out') AS
  SELECT p.buyer, p.`id` AS `id`, p.`amount_cents` AS `amount_cents`, c.`name` AS `name`, c.`tier` AS `tier`
  FROM purchases p JOIN customers c ON p.buyer = c.buyer;
