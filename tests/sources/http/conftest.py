from tests.support.apis import fetch  # noqa: F401
from tests.support.http import certificates, server  # noqa: F401
