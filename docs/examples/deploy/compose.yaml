# Follows a Kafka topic until stopped. Create ./out first, writable by the user below.
services:
  telemetry:
    image: extractors/kafka
    user: "1000"
    read_only: true
    tmpfs: [/tmp]
    restart: on-failure
    stop_grace_period: 1m  # time to finish and acknowledge the last part
    environment:
      BOOTSTRAP_SERVERS: broker.example.com:9092
      TOPICS: telemetry
      CONSUMER_GROUP: extractors
      FOLLOW: "true"
    volumes:
      - ./out:/output
