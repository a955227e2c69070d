-- Only the columns in use are declared, so that Flink can skip the rest.
CREATE TABLE events (`key` STRING, `value` BIGINT) WITH (
    'connector' = 'kafka',
    'topic' = '$source',
    'format' = 'json',
    'scan.startup.mode' = 'earliest-offset',
    'properties.bootstrap.servers' = '$servers',
    'properties.group.id' = '$sink',
    'properties.max.poll.records' = '10000'
);

CREATE TABLE totals (`key` STRING, n BIGINT, total BIGINT, PRIMARY KEY (`key`) NOT ENFORCED) WITH (
    'connector' = 'upsert-kafka',
    'topic' = '$sink',
    'key.format' = 'json',
    'value.format' = 'json',
    'sink.delivery-guarantee' = 'exactly-once',
    'sink.transactional-id-prefix' = '$sink',
    'properties.bootstrap.servers' = '$servers',
    'properties.batch.size' = '262144',
    'properties.linger.ms' = '20',
    -- Flink's default is above what a broker allows.
    'properties.transaction.timeout.ms' = '120000'
);

INSERT INTO totals SELECT `key`, COUNT(*), SUM(`value`) FROM events GROUP BY `key`;
