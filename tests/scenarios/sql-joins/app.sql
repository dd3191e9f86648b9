CREATE STREAM orders (id INT KEY, customer VARCHAR) WITH (KAFKA_TOPIC = 'orders');
CREATE STREAM payments (order_id BIGINT, amount DOUBLE) WITH (KAFKA_TOPIC = 'payments');
CREATE TABLE customers (name VARCHAR PRIMARY KEY, country VARCHAR) WITH (KAFKA_TOPIC = 'customers');
CREATE TABLE countries (code VARCHAR PRIMARY KEY, currency VARCHAR) WITH (KAFKA_TOPIC = 'countries');

CREATE STREAM settled AS
    SELECT o.id, amount, country, p.ROWTIME - o.ROWTIME AS took
    FROM orders o
    LEFT JOIN payments p WITHIN 10 SECONDS ON o.id = p.order_id
    JOIN customers c ON c.name = o.customer;

CREATE TABLE currencies AS SELECT * FROM customers c JOIN countries n ON c.country = n.code;
