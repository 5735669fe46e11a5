apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  webhook: { enabled: false }
  x509: { clientCAFile: /run/cluster/ca.crt }
authorization: { mode: AlwaysAllow }
resolvConf: ""
failCgroupV1: false
failSwapOn: false
# It must leave this machine as it is, and not judge its disks.
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
volumePluginDir: /run/cluster/plugins
imageGCHighThresholdPercent: 100
evictionHard: { imagefs.available: 0%, memory.available: 0%, nodefs.available: 0% }
