"""An agent that stands for a Kubernetes cluster, or for one pool of its nodes.

Each kernel has a pod, whose sidecar is an ordinary agent of that one kernel. The cluster's agent
makes and removes the pods, and passes commands, reports and channels on to them.
"""
