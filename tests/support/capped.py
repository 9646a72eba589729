"""Running the command under a cap on memory and processor time."""

import resource

from tests.support.files import cli


def capped_cli(*arguments, megabytes=2000, cpu_seconds=30, file_bytes=resource.RLIM_INFINITY):
    """The cap is on writable address space, of which the libraries' allocators reserve much more than they use."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    return cli(*arguments, preexec_fn=cap)
