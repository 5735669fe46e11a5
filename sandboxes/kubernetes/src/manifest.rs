//! What a pod is allowed. It meets the restricted Pod Security profile.

use std::time::Duration;

use kube::api::DynamicObject;
use serde_json::{Value, json};
use toolcell_core::workspace::{SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_native::{Plan, python_arguments};

use crate::KubernetesOptions;

pub const OURS: &str = "app.kubernetes.io/name=toolcell-sandbox";
/// Beyond the time limit: for waiting as a spare, for approvals, and for a session.
const EXTRA_LIFE: Duration = Duration::from_secs(3600);

/// All that a pod's manifest takes from a plan.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    memory_bytes: u64,
    scratch_bytes: u64,
    workspace_bytes: u64,
    network: bool,
}

impl Shape {
    pub fn of(plan: &Plan) -> Self {
        let scratch_bytes = plan.limits.disk_bytes + 4096;
        let memory_bytes = plan.limits.container_memory_bytes.unwrap_or_default();
        Self {
            memory_bytes,
            scratch_bytes,
            workspace_bytes: scratch_bytes + plan.copied_bytes(),
            network: plan.network,
        }
    }
}

fn object(value: Value) -> DynamicObject {
    serde_json::from_value(value).expect("it has metadata")
}

pub fn pod(shape: Shape, options: &KubernetesOptions) -> DynamicObject {
    // The kernel counts a user's processes across the node, so each pod has a user of its own.
    let user = rand::random_range(100_000..2_000_000_000);
    let in_memory = |name, bytes: u64| json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": bytes.to_string()}});
    // Output from before the host has attached would be lost.
    let command =
        [vec![options.python.clone()], python_arguments(""), vec!["wait".into()]].concat();
    object(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format!("toolcell-{:016x}", rand::random::<u64>()),
            "labels": {"app.kubernetes.io/name": "toolcell-sandbox", "toolcell/network": shape.network.to_string()},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": options.timeout.saturating_add(EXTRA_LIFE).as_secs().min(i32::MAX as u64),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "sandbox",
            "runtimeClassName": options.runtime_class,
            "securityContext": {"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [in_memory("workspace", shape.workspace_bytes), in_memory("scratch", shape.scratch_bytes)],
            "containers": [{
                "name": "sandbox",
                "image": options.image,
                "imagePullPolicy": if options.may_pull { "IfNotPresent" } else { "Never" },
                "command": command,
                "workingDir": "/",
                // However the host ends, stdin closes and the supervisor exits.
                "stdin": true,
                "stdinOnce": true,
                "resources": {
                    "requests": {"cpu": "100m"},
                    "limits": {"cpu": "2", "memory": shape.memory_bytes.to_string()},
                },
                "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [{"name": "workspace", "mountPath": WORKSPACE_PATH}, {"name": "scratch", "mountPath": SCRATCH_PATH}],
            }],
        },
    }))
}

pub fn deny_all() -> DynamicObject {
    object(json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "toolcell-deny-all"},
        "spec": {"podSelector": {"matchLabels": {"toolcell/network": "false"}}, "policyTypes": ["Ingress", "Egress"]},
    }))
}
