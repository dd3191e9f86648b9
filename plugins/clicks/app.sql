-- Adds each user's location to their clicks, and counts their clicks in each minute.
--
--   weir run plugins/clicks --input clicks=plugins/clicks/clicks.jsonl \
--     --input user_locations=plugins/clicks/user_locations.jsonl

CREATE STREAM clicks (
    user_id VARCHAR,
    url VARCHAR,
    timestamp BIGINT
) WITH (KAFKA_TOPIC = 'clicks', VALUE_FORMAT = 'JSON', TIMESTAMP = 'timestamp');

CREATE TABLE user_locations (
    user_id VARCHAR PRIMARY KEY,
    location VARCHAR
) WITH (KAFKA_TOPIC = 'user_locations', VALUE_FORMAT = 'JSON');

CREATE STREAM enriched_clicks AS
    SELECT c.user_id AS user_id, c.url, l.location
    FROM clicks c
    LEFT JOIN user_locations l ON c.user_id = l.user_id
    EMIT CHANGES;

CREATE TABLE clicks_per_user AS
    SELECT user_id, COUNT(*) AS clicks
    FROM enriched_clicks
    WINDOW TUMBLING (SIZE 1 MINUTE)
    GROUP BY user_id
    EMIT CHANGES;
