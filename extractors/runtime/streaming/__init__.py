"""What streams and queues share. A source gives a `Consumer`, and `stream_source` does the rest."""

from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Message
from extractors.runtime.streaming.reader import StreamReader, stream_source
from extractors.runtime.streaming.settings import StreamSettings

__all__ = ["Consumer", "Message", "StreamEnded", "StreamReader", "StreamSettings", "stream_source"]
