"""A real one-node Kubernetes cluster, in network, mount and PID namespaces of its own.

It has no default route and no DNS, so nothing in it reaches past this machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.waiting import wait_for

from . import kube_images
from .machine import MissingPart, need_program, need_root, run

NAME = "slots-test-kube"
HERE, NODE, PODS, SERVICES = "10.215.0.1", "10.215.0.2", "10.215.1.0/24", "10.215.2.0/24"
FOLDER = Path(tempfile.gettempdir(), NAME)
TOOLS = Path(tempfile.gettempdir(), "slots-kube-tools")
KUBECONFIG = FOLDER / "kubeconfig"

_PACKAGES = ["etcd", "kubernetes-helm"]
_PACKAGES += [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
_CNI = Path("/usr/lib/cni")
_CGROUPS = Path("/sys/fs/cgroup")
_SOCKET = FOLDER / "containerd.sock"
_CERTIFICATE, _KEY = str(FOLDER / "cert.pem"), str(FOLDER / "key.pem")

_FILES = {
    "kubeconfig": {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": NAME,
        "contexts": [{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
        "clusters": [
            {
                "name": NAME,
                "cluster": {
                    "server": f"https://{NODE}:6443",
                    "certificate-authority": _CERTIFICATE,
                },
            }
        ],
        "users": [{"name": NAME, "user": {"client-certificate": _CERTIFICATE, "client-key": _KEY}}],
    },
    "cni/pods.conflist": {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [
            {
                "type": "bridge",
                "isGateway": True,
                "hairpinMode": True,
                "ipam": {
                    "type": "host-local",
                    "subnet": PODS,
                    "routes": [{"dst": "10.215.0.0/16"}],
                },
            }
        ],
    },
    "kubelet.json": {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "authentication": {"x509": {"clientCAFile": _CERTIFICATE}},
        "cgroupRoot": f"/{NAME}",
        "protectKernelDefaults": True,
        "singleProcessOOMKill": True,
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "resolvConf": "",
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,  # a collected image could not be pulled again
        "evictionHard": {"memory.available": "100Mi"},
    },
}
_CONTAINERD = f"""
version = 2
root = "{FOLDER}/containerd"
grpc.address = "{_SOCKET}"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{kube_images.PAUSE}"
restrict_oom_score_adj = true  # root in a container may lack CAP_SYS_RESOURCE
cni = {{bin_dir = "{_CNI}", conf_dir = "{FOLDER}/cni"}}
"""


def kubectl(*words, **options):
    return run(TOOLS / "bin/kubectl", *words, env=_variables(), **options)


def helm(*words, **options):
    return run(TOOLS / "bin/helm", *words, env=_variables(), **options)


def tools():
    if not all((TOOLS / "bin" / name).exists() for name in ("kubelet", "helm")):
        if not shutil.which("micromamba"):
            raise MissingPart("needs `micromamba` on PATH, to fetch Kubernetes and Helm")
        run("micromamba", "create", "-qy", "-p", TOOLS, "-c", "conda-forge", *_PACKAGES)


def up():
    """Start the cluster unless it is running, and give it the images as they now are."""
    if not is_up():
        _check_parts()
        down()
        _configure()
        _connect()
        _start()
    wait_for(_SOCKET.exists)
    kube_images.load_all(_SOCKET)
    _wait_for("get", "serviceaccount", "default")
    _wait_for("wait", f"node/{NAME}", "--for=condition=Ready", "--timeout=0")


def is_up():
    return _unshare() is not None


def down():
    if unshare := _unshare():
        for first in unshare.children():
            first.kill()
        with suppress(psutil.NoSuchProcess):
            wait_for(lambda: unshare.status() == psutil.STATUS_ZOMBIE)
    for root in _cgroups():
        for folder, _, _ in os.walk(root, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
    for kind in ("link", "netns"):
        subprocess.run([need_program("ip", "iproute2"), kind, "delete", NAME], capture_output=True)
    shutil.rmtree(FOLDER, ignore_errors=True)


def _check_parts():
    need_root("start a Kubernetes cluster")
    for program in ("containerd", "runc", "gcc", "openssl"):
        need_program(program)
    need_program("nft", "nftables")
    if not (_CNI / "bridge").exists():
        raise MissingPart("needs CNI plugins (Debian: apt-get install containernetworking-plugins)")
    tools()


def _configure():
    FOLDER.mkdir(mode=0o700)
    for name in ("cni", "lib", "log"):
        (FOLDER / name).mkdir()
    for name, content in _FILES.items():
        (FOLDER / name).write_text(json.dumps(content))
    KUBECONFIG.chmod(0o600)
    (FOLDER / "containerd.toml").write_text(_CONTAINERD)
    # One self-signed certificate serves as authority, server and administrator.
    run(
        *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30"],
        *["-keyout", _KEY, "-out", _CERTIFICATE, "-subj", "/O=system:masters/CN=admin"],
        *["-addext", f"subjectAltName=IP:{NODE},IP:{SERVICES.replace('0/24', '1')}"],
        *["-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"],
    )
    for cgroup in _cgroups():
        cgroup.mkdir(exist_ok=True)
        # On a busy machine, all pods together would otherwise get the turns of one process.
        if (shares := cgroup / "cpu.shares").exists():
            shares.write_text(str(3 * 1024))


def _cgroups():
    unified = (_CGROUPS / "cgroup.controllers").exists()
    return [root / NAME for root in ([_CGROUPS] if unified else _CGROUPS.glob("*/"))]


def _connect():
    ip = need_program("ip", "iproute2")
    outside = f"""netns add {NAME}
        link add {NAME} type veth peer name eth0 netns {NAME}
        address add {HERE}/24 dev {NAME}
        link set {NAME} up
        route add {PODS} via {NODE}
        route add {SERVICES} via {NODE}
    """
    inside = f"address add {NODE}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
    run(ip, "-batch", "-", input=outside)
    run(ip, "-netns", NAME, "-batch", "-", input=inside)


def _start():
    command = ["setsid", "--fork", "sh", "-c", 'echo $$ >pid; exec "$@"', "-"]
    command += ["nsenter", f"--net=/run/netns/{NAME}"]
    command += ["unshare", "--mount-proc", "--uts", "--ipc", "--pid", "--kill-child"]
    command += ["sh", Path(__file__).with_name("kube_node.sh"), FOLDER, NAME, NODE, SERVICES]
    with (FOLDER / "node.log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.run(command, cwd=FOLDER, env=_variables(), check=True, **streams)


def _variables():
    path = f"{TOOLS}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
    return {"PATH": path, "KUBECONFIG": str(KUBECONFIG), "HOME": str(FOLDER)}


def _unshare():
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((FOLDER / "pid").read_text()))
        if str(FOLDER) in process.cmdline():
            return process
    return None


def _wait_for(*words):
    def succeeds():
        with suppress(RuntimeError):
            return kubectl(*words)

    try:
        wait_for(succeeds, timeout=240)
    except TimeoutError:
        raise RuntimeError(f"The cluster did not start. Its logs are in {FOLDER}.") from None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.testbed.kube", description=__doc__)
    parser.add_argument("action", choices=["tools", "up", "down"])
    try:
        {"tools": tools, "up": up, "down": down}[parser.parse_args().action]()
    except MissingPart as missing:
        parser.exit(1, f"The test cluster {missing}.\n")
    if is_up():
        print(f"export KUBECONFIG={KUBECONFIG} PATH={TOOLS}/bin:$PATH")
