from cascade.config.loader import load_config
from cascade.config.models import ServerConfig
from cascade.gate.metrics import Metrics
from cascade.gate.resources import GateResources
from cascade.gate.tiers.chain import TierChain


def test_get_auto_client_creates_one_client_per_distinct_server(gate_harness):
    tiers = TierChain(
        load_config(gate_harness.config_path),
        GateResources(Metrics().select_application(), gate_harness.transport),
    )
    clients = [
        tiers.get_auto_client(ServerConfig(base_url="http://other.test/v1", model=model))
        for model in ("a", "b", "a")
    ]
    assert clients[0] is clients[2]
    assert [client.server.model for client in clients] == ["a", "b", "a"]
