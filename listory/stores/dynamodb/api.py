"""DynamoDB's API on botocore, in plain values and Listory's errors. Nothing else imports it."""

import asyncio
import os
import re
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import botocore.config
import botocore.session
from botocore import exceptions

from listory.core import errors
from listory.core.errors import ConfigError, ListoryError, StoreError, Unavailable
from listory.core.text import mask_credentials
from listory.runtime.concurrency import run_bounded
from listory.runtime.retry import Progress
from listory.stores.dynamodb.tables import Tables

T = TypeVar("T")
R = TypeVar("R")
Item = dict[str, Any]  # Its values are text, integers and booleans.

CONCURRENT_REQUESTS = 32
BATCH_WRITES, BATCH_READS = 25, 100
LARGEST_PAGE = 5000  # DynamoDB ends a page at 1 MB anyway.

_TRANSIENT = {
    "InternalServerError",
    "LimitExceededException",
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "ThrottlingError",
    "ThrottlingException",
    "TransactionConflict",
    "TransactionConflictException",
    "TransactionInProgressException",
}
_NO_ACCESS = {
    "AccessDeniedException",
    "InvalidSignatureException",
    "MissingAuthenticationTokenException",
    "UnrecognizedClientException",
}
# DynamoDB gives one code to every invalid request, so only the words tell of a size limit.
_TOO_LARGE = re.compile(r"size .*exceeded|cannot be larger than", re.IGNORECASE)


class ApiError(StoreError):
    """A refusal that carries DynamoDB's own code, and for a transaction that of each action."""

    def __init__(self, message: str, code: str = "", reasons: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.code, self.reasons = code, reasons


class NoCredentials(Unavailable, ConfigError):
    """Either a setting is missing, or the agent that supplies credentials is late: so we retry."""


def typed(item: Mapping[str, Any]) -> dict[str, Any]:
    """Nulls are left out."""
    kinds = {str: "S", int: "N", bool: "BOOL"}
    return {
        name: {kinds[type(value)]: str(value) if type(value) is int else value}
        for name, value in item.items()
        if value is not None
    }


def _plain(item: Mapping[str, Any]) -> Item:
    pairs = ((name, *next(iter(value.items()))) for name, value in item.items())
    return {name: int(value) if kind == "N" else value for name, kind, value in pairs}


class Api:
    """Calls DynamoDB from a pool of threads, and waits out throttling within a large call."""

    def __init__(self, tables: Tables, timeout: float) -> None:
        self._tables = tables
        self._timeout = timeout
        self._config = botocore.config.Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=CONCURRENT_REQUESTS,
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        self._threads = ThreadPoolExecutor(CONCURRENT_REQUESTS, "listory-dynamodb")
        self._lock = threading.Lock()
        self._client: Any = None
        self._endpoint = ""
        self._missed_credentials_at = 0.0

    @property
    def place(self) -> str:
        at = f" at {mask_credentials(self._endpoint)}" if self._endpoint else ""
        return f"DynamoDB tables {self._tables.prefix}.*{at}"

    async def call(self, operation: str, **arguments: Any) -> Any:
        request = partial(self._call, operation, arguments)
        try:
            answer = asyncio.get_running_loop().run_in_executor(self._threads, request)
        except RuntimeError:
            raise StoreError(f"the connection to {self.place} is closed") from None
        return await answer

    async def each(self, work: Callable[[T], Awaitable[R]], things: Sequence[T]) -> list[R]:
        """Waits out throttling wherever starting again would spend capacity on what is done."""
        results: dict[int, R] = {}

        async def keep(index: int) -> None:
            results[index] = await work(things[index])

        progress = Progress(self._timeout if len(things) > 1 else 0)
        await run_bounded(partial(progress.retry, keep), range(len(things)), CONCURRENT_REQUESTS)
        return [results[index] for index in range(len(things))]

    async def put_if(self, table: str, item: Item, condition: str, **values: object) -> None:
        """Does nothing if the condition does not hold."""
        given = {"ExpressionAttributeValues": _placeholders(values)} if values else {}
        name = self._tables.name(table)
        try:
            await self.call(
                "put_item", TableName=name, Item=typed(item), ConditionExpression=condition, **given
            )
        except ApiError as error:
            if error.code != "ConditionalCheckFailedException":
                raise

    async def put_together(self, table: str, items: list[Item], condition: str) -> None:
        """Put, atomically, those for which the condition holds. Their keys must differ."""
        common = {"TableName": self._tables.name(table), "ConditionExpression": condition}
        while len(items) > 1:
            actions = [{"Put": common | {"Item": typed(item)}} for item in items]
            try:
                await self.call("transact_write_items", TransactItems=actions)
            except ApiError as error:
                if "ConditionalCheckFailed" not in error.reasons:
                    raise
                reasons = zip(items, error.reasons, strict=True)
                items = [item for item, reason in reasons if reason != "ConditionalCheckFailed"]
            else:
                return
        if items:  # A single put costs half as much as a transaction.
            await self.put_if(table, items[0], condition)

    async def pages(
        self, table: str, condition: str, values: Item, first: int = LARGEST_PAGE, **options: Any
    ) -> AsyncIterator[list[Item]]:
        """A query's pages, highest key first. `#p` stands for the partition key in `partition`."""
        async for page in self._query(table, condition, values, first, options):
            yield [_plain(item) for item in page["Items"]]

    async def count(self, table: str, condition: str, values: Item, **options: Any) -> int:
        """Return how many items `pages` would give, with none of them sent."""
        pages = self._query(table, condition, values, LARGEST_PAGE, options | {"Select": "COUNT"})
        return sum([page["Count"] async for page in pages])

    async def _query(
        self, table: str, condition: str, values: Item, size: int, options: dict[str, Any]
    ) -> AsyncIterator[Any]:
        options |= {
            "TableName": self._tables.name(table),
            "KeyConditionExpression": condition,
            "ExpressionAttributeNames": {"#p": options.pop("partition", "owner")},
            "ExpressionAttributeValues": _placeholders(values),
            "ScanIndexForward": options.get("ScanIndexForward", False),
            "ConsistentRead": options.get("ConsistentRead", True),
        }
        while True:
            page = await self.call("query", Limit=size, **options)
            yield page
            # Only this ends a query, since a filter can empty a page.
            if "LastEvaluatedKey" not in page:
                return
            options["ExclusiveStartKey"] = page["LastEvaluatedKey"]
            size = min(4 * size, LARGEST_PAGE)

    async def update(self, table: str, key: Item, values: Item) -> None:
        """Set these attributes and leave the others, creating the item if need be."""
        await self.call(
            "update_item",
            TableName=self._tables.name(table),
            Key=typed(key),
            UpdateExpression="SET " + ", ".join(f"#{name} = :{name}" for name in values),
            ExpressionAttributeNames={f"#{name}": name for name in values},
            ExpressionAttributeValues=_placeholders(values),
        )

    async def one_page(
        self, operation: str, table: str, after: Item | None, **options: Any
    ) -> tuple[list[Item], Item | None]:
        """Return a page of a consistent scan or query, and the key that the next one follows."""
        if after:
            options["ExclusiveStartKey"] = typed(after)
        name = self._tables.name(table)
        page = await self.call(operation, TableName=name, ConsistentRead=True, **options)
        last = page.get("LastEvaluatedKey")
        return [_plain(item) for item in page["Items"]], last and _plain(last)

    async def write_all(self, table: str, items: Sequence[Item], *, delete: bool = False) -> None:
        """Put or delete the items, with no condition and not atomically. A delete needs keys."""
        kind, part = ("DeleteRequest", "Key") if delete else ("PutRequest", "Item")
        # DynamoDB refuses a batch that repeats a key.
        distinct = {tuple(item.values()): item for item in items}.values()
        requests = [{kind: {part: typed(item)}} for item in distinct]
        batches = [
            {self._tables.name(table): requests[start : start + BATCH_WRITES]}
            for start in range(0, len(requests), BATCH_WRITES)
        ]
        await self._until_processed("batch_write_item", batches, "UnprocessedItems")

    async def get_all(self, table: str, keys: Sequence[Item], *, consistent: bool) -> list[Item]:
        name = self._tables.name(table)
        distinct = [typed(key) for key in {tuple(key.values()): key for key in keys}.values()]
        batches = [
            {name: {"Keys": distinct[start : start + BATCH_READS], "ConsistentRead": consistent}}
            for start in range(0, len(distinct), BATCH_READS)
        ]
        answers = await self._until_processed("batch_get_item", batches, "UnprocessedKeys")
        return [_plain(item) for one in answers for item in one.get("Responses", {}).get(name, ())]

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        if client := self._client:
            client.close()

    async def _until_processed(self, operation: str, batches: list[Any], rest: str) -> list[Any]:
        """A batch call succeeds even when it has left part of its work undone, under `rest`."""
        answers: list[Any] = []
        progress = Progress(self._timeout)

        async def send(index: int) -> None:
            answer = await self.call(operation, RequestItems=batches[index])
            answers.append(answer)
            if left := answer.get(rest):
                if left != batches[index]:
                    progress.note_success()
                batches[index] = left
                raise Unavailable(f"{self.place} are throttling a batch")

        await run_bounded(partial(progress.retry, send), range(len(batches)), CONCURRENT_REQUESTS)
        return answers

    def _call(self, operation: str, arguments: dict[str, Any]) -> Any:
        try:
            return getattr(self._connected(), operation)(**arguments)
        except exceptions.ClientError as error:
            problem = self._classified(error.response)
            if isinstance(problem, ConfigError):  # botocore never rereads a file of credentials.
                self._client = None
            raise problem from None
        except exceptions.SSLError as error:
            kind = ConfigError if "certificate" in str(error).lower() else Unavailable
            raise kind(f"cannot reach {self.place} over TLS ({error.kwargs['error']})") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.CredentialRetrievalError,
            exceptions.ChecksumError,
        ) as error:
            raise Unavailable(f"{self.place} are unavailable ({type(error).__name__})") from None
        except (exceptions.NoCredentialsError, FileNotFoundError) as error:
            # The missing file may be a role's token.
            raise NoCredentials(f"there are no AWS credentials for {self.place}: {error}") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise ConfigError(f"the AWS settings for {self.place} are wrong: {error}") from None

    def _connected(self) -> Any:
        """A client looks for credentials only once, so one that found none is not kept."""
        asked_at = time.monotonic()
        with self._lock:
            if client := self._client:
                return client
            # A search can take seconds, so callers share its result.
            if self._missed_credentials_at > asked_at:
                raise exceptions.NoCredentialsError
            session = botocore.session.get_session()
            # botocore ignores AWS_REGION, which is the name that AWS's other tools set.
            region = session.get_config_variable("region") or os.environ.get("AWS_REGION") or None
            session.set_config_variable("region", region)
            if session.get_credentials() is None:
                self._missed_credentials_at = time.monotonic()
                raise exceptions.NoCredentialsError
            self._client = client = session.create_client("dynamodb", config=self._config)
            self._endpoint = client.meta.endpoint_url
            return client

    def _classified(self, response: Any) -> ListoryError:
        code, status = (
            response["Error"].get("Code", ""),
            response["ResponseMetadata"].get("HTTPStatusCode", 0),
        )
        cancellations = response.get("CancellationReasons", ())
        reasons = [reason.get("Code", "None") for reason in cancellations]
        codes = {code, *reasons}
        if any(one.startswith("ItemCollectionSizeLimitExceeded") for one in codes):
            return errors.Refused(
                f"a list in {self.place} has reached DynamoDB's limit of 10 GB; clear it"
            )
        if codes & _TRANSIENT or status >= 500:
            return Unavailable(
                f"{self.place} are unavailable ({min(codes & _TRANSIENT, default=code)})"
            )
        text = f"{code}: {' '.join(str(response['Error'].get('Message', '')).split())[:300]}"
        if code == "ExpiredTokenException":
            return NoCredentials(f"the AWS credentials for {self.place} have expired")
        if code in _NO_ACCESS:  # Some of these messages quote the request's signature and token.
            detail = text if code == "AccessDeniedException" else code
            return ConfigError(f"{self.place} refused access ({detail})")
        for part in (response["Error"], *cancellations):
            message = str(part.get("Message", ""))
            if part.get("Code", "").startswith("Validation") and _TOO_LARGE.search(message):
                return errors.Refused(f"{self.place} refused an item ({message[:300]})")
        return ApiError(f"{self.place} refused a request ({text})", code, reasons)


def _placeholders(values: Mapping[str, object]) -> dict[str, Any]:
    return typed({f":{name}": value for name, value in values.items()})
