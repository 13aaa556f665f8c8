"""Reading a server's /metrics."""

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample


def samples(exposition: bytes, name: str) -> list[Sample]:
    families = text_string_to_metric_families(exposition.decode())
    return [sample for family in families for sample in family.samples if sample.name == name]
