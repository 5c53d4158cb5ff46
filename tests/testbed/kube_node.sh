# The first process of the test cluster. When it ends, so does every process and mount there.
#
#   sh kube_node.sh FOLDER NAME ADDRESS SERVICE_RANGE
set -eu
cd "$1"
hostname "$2"
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
# kubelet insists on these machine-wide settings. It gets read-only stand-ins, not the real ones.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p .)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

start() { "$@" >"$1.log" 2>&1 & }
start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$3" \
    --tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem \
    --kubelet-client-certificate cert.pem --kubelet-client-key key.pem \
    --kubelet-preferred-address-types InternalIP --authorization-mode RBAC \
    --service-account-key-file cert.pem --service-account-signing-key-file key.pem \
    --service-account-issuer "$2" --service-cluster-ip-range "$4"
until kubectl --kubeconfig kubeconfig --cache-dir cache get --raw /readyz; do sleep 0.5; done
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --root-ca-file cert.pem --service-account-private-key-file key.pem --flex-volume-plugin-dir flex
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.json --node-ip "$3" \
    --volume-plugin-dir "$1/flex"
# The zeros keep kube-proxy away from the size of the machine's own conntrack table.
start kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-min 0
wait
