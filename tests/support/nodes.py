"""A cluster's worker node in this process, without Ray's object store."""

from types import SimpleNamespace

from dyssweep.cluster.head import node_cache


def create_node_environment(monkeypatch, home_directory, payload, read_content=None):
    """Return the environment of a node that has received `payload`. `read_content` stands for the head's store."""
    monkeypatch.setenv("HOME", str(home_directory))
    monkeypatch.setattr(node_cache, "ray", SimpleNamespace(put=list, get=list))
    monkeypatch.setattr(node_cache, "_verified_directories", set())
    bundles = {
        key: node_cache.put_bundle(bundle, read_content or payload.read_content)
        for key, bundle in payload.request.bundles.items()
    }
    return node_cache.ClusterEnvironment((), bundles)
