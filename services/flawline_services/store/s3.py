"""The store on MinIO, or any S3 server with conditional writes."""

from collections.abc import Iterator
from urllib.parse import urlsplit

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from flawline.errors import FlawlineError
from flawline_services.access.tls import client_context, handshake_problem
from flawline_services.plant.servers import S3, ClientTls
from flawline_services.store.errors import StoreFullError

_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")


class S3Store:
    def __init__(self, settings: S3) -> None:
        address = urlsplit(settings.endpoint)
        host = address.netloc.rpartition("@")[2]
        self._name = f"{address.scheme}://{host}/{settings.bucket}"
        self._bucket = settings.bucket
        tls = (settings.tls or ClientTls()) if address.scheme == "https" else None
        self._client = Minio(
            host,
            access_key=settings.access_key,
            secret_key=settings.secret_key.get_secret_value(),
            secure=bool(tls),
            region=settings.region,
            http_client=urllib3.PoolManager(
                maxsize=16,
                ssl_context=client_context(tls) if tls else None,
                timeout=urllib3.Timeout(connect=5, read=60),
                retries=urllib3.Retry(2, backoff_factor=0.2, status_forcelist=[500, 502, 503, 504]),
            ),
        )
        try:
            if not self._client.bucket_exists(self._bucket):
                self._client.make_bucket(self._bucket)
        except S3Error as error:
            if error.code != "BucketAlreadyOwnedByYou":  # another service was quicker
                raise FlawlineError(f"S3 at {self} refuses: {error.message} ({error.code})") from None
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            if tls and (problem := handshake_problem(tls, "s3", address.hostname or "", address.port or 443)):
                raise FlawlineError(f"TLS to S3 at {self} fails. {problem}") from None
            if "HTTPS server" in str(error):
                raise FlawlineError(f"S3 at {self} takes only TLS. Write https:// in s3.endpoint.") from None
            raise FlawlineError(f"No S3 server answers at {self}. Check s3.endpoint.") from None

    def __str__(self) -> str:
        return self._name

    def put(self, key: str, content: bytes) -> bool:
        try:
            # The public put_object would send the condition as metadata, and overwrite.
            self._client._put_object(self._bucket, key, content, {"If-None-Match": "*"})
        except S3Error as error:
            if error.code == "PreconditionFailed":
                return False
            if error.code in _FULL:
                raise StoreFullError(self) from None
            raise
        return True

    def get(self, key: str, offset: int = 0, length: int | None = None) -> bytes:
        if length == 0:  # S3 has no empty range
            return b""
        try:
            return self._client.get_object(self._bucket, key, offset, length or 0).data
        except S3Error as error:
            if error.code == "NoSuchKey":
                raise KeyError(key) from None
            raise

    def keys(self, folder: str) -> list[str]:
        return sorted(key for key, _ in self.walk(folder))

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        for entry in self._client.list_objects(self._bucket, f"{folder}/" if folder else "", recursive=True):
            yield str(entry.object_name), entry.size or 0

    def delete(self, key: str) -> None:
        self._client.remove_object(self._bucket, key)
