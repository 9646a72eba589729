type: kafka
bootstrap_servers: ${PLANT_BROKERS}
topics: ["${PLANT_TOPIC}"]
consumer_group: pump-archive
timestamp_column: time
tag_columns: pump=_key
select_columns: [-_partition, -_offset]
