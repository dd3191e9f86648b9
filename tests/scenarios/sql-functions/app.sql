SET 'dead-letter' = 'failed';
SET 'limits.time' = '200ms';

CREATE FUNCTION shout(VARCHAR) RETURNS VARCHAR AS '../../guests/probe/probe.wasm';
CREATE AGGREGATE FUNCTION history(VARCHAR) RETURNS VARCHAR AS '../../guests/probe/probe.wasm', 'concat';
CREATE FUNCTION unpack RETURNS VARCHAR AS '../../guests/probe/probe.wasm';
CREATE FUNCTION pack RETURNS VARCHAR AS '../../guests/probe/probe.wasm';

CREATE STREAM words (speaker VARCHAR KEY, word VARCHAR) WITH (KAFKA_TOPIC = 'words');
CREATE TABLE said AS SELECT speaker, history(shout(word)) AS said FROM words GROUP BY speaker;

CREATE STREAM packed (a INT, b VARCHAR) WITH (KAFKA_TOPIC = 'packed', VALUE_FORMAT = 'TEXT', VALUE_DECODER = 'unpack');
CREATE STREAM repacked WITH (VALUE_FORMAT = 'TEXT', VALUE_ENCODER = 'pack') AS SELECT a + 1 AS a, b FROM packed;
