"""JSON messages from each stream and queue, beside PyCharter, Nodestream and a bare loop of our client library.

The bare loops receive and acknowledge. They parse and write nothing.
"""

import math
import time
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from tests.benchmarks import data, scripts
from tests.benchmarks.harness import Case, workload
from tests.support import brokers
from tests.support.aws import Moto
from tests.support.http import Reply, http_server

BARE = "bare loop"
_KAFKA_PARTITION_MESSAGES = 12_000  # the mock keeps only the last 5 MB of a partition


def payloads(count):
    return data.with_text_time(data.telemetry(count)).write_ndjson().encode().splitlines()


def pycharter(extractor, count, acknowledges=True, batches="extract()"):
    """Unlike a file's, a stream's extractor is told when each batch is written."""
    return f"""
import asyncio, pyarrow as pa, pyarrow.parquet as pq
import pycharter.pipeline_generator.extractors as x
from pycharter.pipeline_generator.extractors._redis_streams_extractor import RedisStreamsExtractor
async def main():
    extractor, writer, index, rows = {extractor}, None, 0, 0
    async for batch in extractor.{batches}:
        table = pa.Table.from_pylist(batch, schema=writer and writer.schema)
        writer = writer or pq.ParquetWriter(OUT + '/out.parquet', table.schema)
        writer.write_table(table)
        if {acknowledges}:
            await extractor.acknowledge(index, True)
        index, rows = index + 1, rows + len(batch)
        if rows >= {count}:
            break
    writer.close()
    await extractor.close()
asyncio.run(main())
"""


def nodestream(package, extractor, arguments, count):
    """Its extractors never end, and yield a marker when a poll is empty."""
    setup = f"""
from nodestream.pipeline.extractors.{package} import {extractor}
class Counted:
    async def extract_records(self):
        left = {count}
        async for record in {extractor}.from_file_data(record_format='json', {arguments}).extract_records():
            if isinstance(record, dict):
                yield record
                if not (left := left - 1):
                    return
"""
    return scripts.nodestream("Counted()", setup)


def case(source, settings, count, bare, theirs=None, before_each=lambda: None, **others):
    peers = {BARE: bare} | ({"PyCharter": theirs} if theirs else {}) | others
    return Case(source, {**settings, "max_records": count}, peers, before_each, unchecked={BARE})


@workload("kafka")
def kafka(folder, scale):
    count = int(1_000_000 * scale)
    with brokers.Kafka() as broker:
        feed = broker.feed(partitions=count // _KAFKA_PARTITION_MESSAGES + 1)
        feed.send(payloads(count))
        # Each run has a group of its own, so that it starts from the beginning.
        group = "__import__('uuid').uuid4().hex"
        bare = f"""
from confluent_kafka import Consumer
consumer = Consumer({{'bootstrap.servers': {broker.address!r}, 'group.id': {group}, 'auto.offset.reset': 'earliest',
    'enable.auto.commit': False, 'fetch.queue.backoff.ms': 10, 'enable.metrics.push': False}})
consumer.subscribe([{feed.name!r}])
left = {count}
while left:
    left -= len([message.value() for message in consumer.consume(min(left, 1000), 1)])
consumer.commit(asynchronous=False)
consumer.close()
"""
        theirs = f"x.KafkaExtractor([{feed.name!r}], {broker.address!r}, {group}, max_records={count})"
        result = case("kafka", feed.settings | {"session_timeout": 20}, count, bare, pycharter(theirs, count))
        arguments = f"connector='kafka', bootstrap_servers=[{broker.address!r}], topic={feed.name!r}, group_id={group}"
        arguments += f", offset_reset='earliest', max_records={math.gcd(count, 1000)}"  # it waits for a full poll
        result.peers["Nodestream"] = nodestream("streams", "StreamExtractor", arguments, count)
        result.before_each = lambda: result.settings.update(consumer_group=brokers.new_name())
        yield result


@workload("rabbitmq")
def rabbitmq(folder, scale):
    messages = payloads(count := int(100_000 * scale))
    with brokers.RabbitMq() as broker:
        feed = broker.feed()
        bare = f"""
import pika
connection = pika.BlockingConnection(pika.URLParameters({broker.url!r}))
channel = connection.channel()
channel.basic_qos(prefetch_count=1000)
for delivery, _, body in channel.consume({feed.name!r}):
    if delivery.delivery_tag % 500 == 0 or delivery.delivery_tag == {count}:
        channel.basic_ack(delivery.delivery_tag, multiple=True)
    if delivery.delivery_tag == {count}:
        break
connection.close()
"""

        def refill():
            with broker.channel() as channel:
                channel.queue_purge(feed.name)
            feed.publish(messages)

        # PyCharter never sends its acknowledgments, so it stalls at any other prefetch_count.
        theirs = f"x.RabbitMQExtractor({feed.name!r}, {broker.url!r}, prefetch_count=0, max_records={count})"
        yield case("rabbitmq", feed.settings, count, bare, pycharter(theirs, count), refill)


@workload("redis-streams")
def redis_streams(folder, scale):
    count = int(600_000 * scale)
    with brokers.Redis() as broker:
        feed = broker.feed()
        feed.publish(payloads(count))
        bare = f"""
import redis
client, left = redis.Redis.from_url({broker.url!r}, protocol=2), {count}
while left:
    [(_, entries)] = client.xreadgroup('extractors', 'bare', {{{feed.name!r}: '>'}}, count=1000)
    client.xack({feed.name!r}, 'extractors', *[entry[0] for entry in entries])
    left -= len(entries)
"""

        def rewind():
            broker.client.xgroup_destroy(feed.name, "extractors")
            broker.client.xgroup_create(feed.name, "extractors", "0")

        theirs = (
            f"RedisStreamsExtractor({feed.name!r}, consumer_group='extractors', redis_url={broker.url!r}, count=1000)"
        )
        theirs = pycharter(theirs, count, acknowledges=False, batches="extract_streaming({}, {}, {})")
        yield case("redis-streams", feed.settings, count, bare, theirs, rewind)


def sqs_case(endpoint, url, count, refill):
    login = "import os\nos.environ.update(AWS_ACCESS_KEY_ID='dummy', AWS_SECRET_ACCESS_KEY='dummy', "
    login += f"AWS_ENDPOINT_URL={endpoint!r})"
    bare = f"""{login}
import boto3
client, left = boto3.client('sqs', region_name='us-east-1'), {count}
while left:
    found = client.receive_message(QueueUrl={url!r}, MaxNumberOfMessages=10, WaitTimeSeconds=1)['Messages']
    entries = [{{'Id': str(n), 'ReceiptHandle': message['ReceiptHandle']}} for n, message in enumerate(found)]
    client.delete_message_batch(QueueUrl={url!r}, Entries=entries)
    left -= len(found)
"""
    theirs = login + pycharter(f"x.SQSExtractor({url!r}, wait_time_seconds=1, max_records={count})", count)
    settings = {**Moto(endpoint).settings, "queue_url": url, "select_columns": "-_message_id"}
    arguments = f"connector='sqs', queue_url={url!r}, region_name='us-east-1'"
    other = login + nodestream("queues", "QueueExtractor", arguments, count)
    return case("sqs", settings, count, bare, theirs, refill, Nodestream=other)


@workload("sqs-moto")
def sqs_on_moto(folder, scale):
    """moto's own processor time is the limit here. Each call costs it more the longer the queue is, which favours
    a loop that deletes messages before they are safe."""
    messages = payloads(count := int(500 * scale))
    with brokers.Sqs() as broker:
        feed = broker.feed()
        yield sqs_case(broker.moto.url, feed.settings["queue_url"], count, lambda: feed.publish(messages))


@workload("sqs-20ms")
def sqs_with_latency(folder, scale):
    """A stand-in that does no work, and takes 20 ms for each call as a service across a network might."""
    bodies = payloads(count := int(2000 * scale))
    messages = [
        {"MessageId": f"m{n}", "ReceiptHandle": f"h{n}", "Body": body.decode()} for n, body in enumerate(bodies)
    ]
    waiting = []

    def answer(request):
        time.sleep(0.02)
        if not request.headers["X-Amz-Target"].endswith("ReceiveMessage"):
            return {"Attributes": {"ApproximateNumberOfMessages": str(len(waiting))}, "Successful": [], "Failed": []}
        return {"Messages": [waiting.pop() for _ in range(min(request.json["MaxNumberOfMessages"], len(waiting)))]}

    with http_server() as server:
        server.route("/*", answer)
        yield sqs_case(server.url, f"{server.url}/1/queue", count, lambda: waiting.extend(messages))


@workload("mqtt")
def mqtt(folder, scale):
    """PyCharter has no MQTT extractor."""
    messages = payloads(count := int(60_000 * scale))
    with brokers.Mosquitto() as broker:
        feed = broker.feed()
        bare = f"""
from paho.mqtt import client as paho
client, bodies = paho.Client(paho.CallbackAPIVersion.VERSION2, {feed.name!r}, clean_session=False), []
client.username_pw_set({brokers.USER!r}, {brokers.PASSWORD!r})
client.on_message = lambda _client, _data, message: bodies.append(message.payload)
client.connect('127.0.0.1', {broker.port})
while len(bodies) < {count} or client.want_write():
    client.loop()
client.disconnect()
"""
        yield case("mqtt", feed.settings, count, bare, None, lambda: feed.publish(messages))


def in_blocks(pieces, size=200):
    return [b"".join(pieces[start : start + size]) for start in range(0, len(pieces), size)]


@workload("sse")
def sse(folder, scale):
    count = int(1_000_000 * scale)
    blocks = in_blocks([b"id: %d\ndata: %b\n\n" % numbered for numbered in enumerate(payloads(count))])
    with http_server() as server:
        url = server.route("/events", lambda _: Reply(iter(blocks), headers={"Content-Type": "text/event-stream"}))
        bare = f"""
import httpx
with httpx.stream('GET', {url!r}) as response:
    assert sum(line.startswith('data:') for line in response.iter_lines()) == {count}
"""
        theirs = f"x.SSEExtractor({url!r}, reconnect=False, max_records={count})"
        yield case("sse", {"url": url, "reconnect": False}, count, bare, pycharter(theirs, count, acknowledges=False))


@workload("websocket")
def websocket(folder, scale):
    count = int(600_000 * scale)
    blocks = in_blocks([Frame(Opcode.TEXT, payload).serialize(mask=False) for payload in payloads(count)])

    def send_all(connection):
        """Frames made ahead, so that the server is not the limit."""
        for block in blocks:
            connection.socket.sendall(block)
        with suppress(ConnectionClosed):
            connection.recv()

    with brokers.websocket_server(send_all, compression=None, ping_interval=None) as url:
        bare = f"""
import asyncio, websockets
async def main():
    async with websockets.connect({url!r}, ping_interval=None) as connection:
        for _ in range({count}):
            await connection.recv()
asyncio.run(main())
"""
        theirs = f"x.WebSocketExtractor({url!r}, ping_interval=None, reconnect=False, max_records={count})"
        settings = {"url": url, "ping_interval": 0}
        yield case("websocket", settings, count, bare, pycharter(theirs, count, acknowledges=False))
