"""Applies examples/kubernetes/nodes.yaml, under tests/rigs/cluster and tests/rigs/postgres."""

import json
import os
from pathlib import Path

from support import ROOT, TOKENS, eventually, get, output_of

# Pods reach the cluster's one machine at this address.
MACHINE = "10.88.0.1"


def kubectl(*words, **options):
    return output_of("kubectl", "--namespace=toolcell-nodes", *words, **options)


def open_database_to_pods():
    """Returns the URL by which pods reach the rig's PostgreSQL."""
    url = os.environ["TOOLCELL_TEST_POSTGRES"]
    output_of("psql", url, "-c", f"ALTER SYSTEM SET listen_addresses = '127.0.0.1,{MACHINE}'")
    with Path(output_of("psql", url, "-Atc", "SHOW hba_file")).open("a") as rules:
        rules.write("host all all samenet scram-sha-256\n")
    output_of(os.environ["TOOLCELL_TEST_POSTGRES_CTL"], "restart")
    return url.replace("127.0.0.1", MACHINE)


def ready_pods():
    """Returns the address of each pod that the Service would send requests to, by the pod's name."""
    slices = json.loads(kubectl("get", "endpointslices", "--output=json"))["items"]
    return {
        endpoint["targetRef"]["name"]: endpoint["addresses"][0]
        for endpoint_slice in slices
        for endpoint in endpoint_slice["endpoints"] or []
        if endpoint["conditions"]["ready"]
    }


def apply(config=""):
    """Starts the replicas with more config, and returns their addresses once all three are ready."""
    manifests = (ROOT / "examples/kubernetes/nodes.yaml").read_text()
    manifests = manifests.replace("image: toolcell:0.2.0", "image: toolcell-test-host:1")
    manifests += "".join(f"    {line}\n" for line in config.splitlines())
    kubectl("apply", "--warnings-as-errors", "--filename=-", input=manifests)
    variables = TOKENS | {"TOOLCELL_DATABASE": open_database_to_pods()}
    literals = [f"--from-literal={name}={value}" for name, value in variables.items()]
    kubectl("create", "secret", "generic", "toolcell", *literals)
    pods = eventually("three pods are ready", lambda: len(pods := ready_pods()) == 3 and pods, 240)
    for address in pods.values():
        eventually("it has the database", lambda at=address: get(f"http://{at}:8722/v1/batches"))
    return pods


def server_flag(pods):
    """The cluster has no kube-proxy, so the client is given the Service's endpoints."""
    return "--server=" + ",".join(f"http://{address}:8722" for address in pods.values())
