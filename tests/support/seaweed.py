"""SeaweedFS, as a real S3-compatible store on loopback."""

import json
from contextlib import suppress
from uuid import uuid4

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from infra.jvm.process import Server, free_port
from infra.project import eventually

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"
BUCKET = "listory"


class SeaweedFS(Server):
    """It has one bucket, and tests keep apart by folder. Writes wait out its first 15 s."""

    def prepare(self):
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        actions = ["Admin", "Read", "Write", "List"]
        identity = {"name": "tests", "credentials": credentials, "actions": actions}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        others = "master.port", "volume.port", "filer.port"
        ports = [*others, *(f"{name}.grpc" for name in (*others, "s3.port"))]
        return [
            *("weed", "server", "-dir=.", f"-ip={self.host}", f"-ip.bind={self.host}"),
            *("-s3", f"-s3.port={self.port}", f"-s3.ip.bind={self.host}", "-s3.config=s3.json"),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=30"),
            *("-master.peers=none", "-volume.minFreeSpace=0"),
            *(f"-{name}={free_port()}" for name in ports),
        ]

    def wait_until_ready(self):
        super().wait_until_ready()
        eventually(self._takes_a_write)

    @property
    def variables(self):
        """What a process needs in its environment to reach it, and nothing else."""
        return {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_location(self):
        return f"s3://{BUCKET}/{uuid4().hex}"

    def contents(self, location):
        """The bytes of every object under the location, by key."""
        client, prefix = self._client(), location.removeprefix(f"s3://{BUCKET}/")
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        keys = [one["Key"] for page in pages for one in page.get("Contents", ())]
        return {key: client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def _takes_a_write(self):
        client = self._client()
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")

    def _client(self):
        return botocore.session.get_session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://{self.address}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(retries={"max_attempts": 0}, proxies={}),
        )
