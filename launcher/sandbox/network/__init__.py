"""The network of the pods that really run. It lives in namespaces, apart from the machine's."""
