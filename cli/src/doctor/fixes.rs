//! Each remedy, in the words of each place where a node is started.

const RING_CALLS: &str = "io_uring_setup io_uring_enter io_uring_register";

pub(super) struct Fix {
    shell: String,
    systemd: String,
    docker: String,
    kubernetes: String,
}

impl Fix {
    pub(super) fn by_place(&self) -> [(&'static str, &str); 4] {
        [
            ("shell", &self.shell),
            ("systemd", &self.systemd),
            ("Docker", &self.docker),
            ("Kubernetes", &self.kubernetes),
        ]
    }

    pub(super) fn seccomp() -> Fix {
        let profile = format!("a copy of the default profile that also allows {RING_CALLS}");
        Fix {
            shell: "a filter is inherited and cannot be lifted: start from outside the sandbox that set it".into(),
            systemd: format!("if the unit has SystemCallFilter= lines, add a last one: SystemCallFilter={RING_CALLS}"),
            docker: format!("--security-opt seccomp=FILE, with {profile}"),
            kubernetes: format!("securityContext.seccompProfile: {{type: Localhost, localhostProfile: FILE}}, with {profile}"),
        }
    }

    pub(super) fn io_uring_sysctl() -> Fix {
        let setting = "kernel.io_uring_disabled=0";
        Fix {
            shell: format!("sudo sysctl -w {setting}"),
            systemd: format!("{setting} in /etc/sysctl.d/90-ringweir.conf"),
            docker: format!("on the host: sudo sysctl -w {setting}"),
            kubernetes: format!("on the node: sudo sysctl -w {setting}"),
        }
    }

    pub(super) fn locked_memory(bytes: u64) -> Fix {
        let mebibytes = bytes.div_ceil(1 << 20);
        let (kibibytes, bytes) = (mebibytes << 10, mebibytes << 20);
        Fix {
            shell: format!(
                "ulimit -l {kibibytes}, or past the hard limit: sudo prlimit --pid $$ --memlock={bytes}"
            ),
            systemd: format!("LimitMEMLOCK={mebibytes}M"),
            docker: format!("--ulimit memlock={bytes}"),
            kubernetes: format!(
                "LimitMEMLOCK={mebibytes}M in the unit of the node's container runtime, or for a \
                 container that runs as root, securityContext.capabilities.add: [IPC_LOCK]"
            ),
        }
    }

    /// The arena is locked once for io_uring and once for the device, and each link has queues.
    #[cfg(feature = "rdma")]
    pub(super) fn rdma(arena_bytes: u64) -> Fix {
        let locked = Fix::locked_memory(2 * arena_bytes + (32 << 20));
        Fix {
            shell: format!(
                "install rdma-core, see that `rdma link` shows ACTIVE, and {}",
                locked.shell
            ),
            systemd: format!("no PrivateDevices=, and {}", locked.systemd),
            docker: format!("--device /dev/infiniband --network host {}", locked.docker),
            kubernetes: format!(
                "request the device from an RDMA device plugin, and {}",
                locked.kubernetes
            ),
        }
    }

    pub(super) fn memory(bytes: u64) -> Fix {
        let mebibytes = bytes.div_ceil(1 << 20);
        Fix {
            shell: format!(
                "lower taskmanager.memory.network.min, or: sudo systemd-run --scope --uid $USER -p MemoryMax={mebibytes}M COMMAND"
            ),
            systemd: format!("MemoryMax={mebibytes}M, or more"),
            docker: format!("--memory {mebibytes}m, or more"),
            kubernetes: format!("resources.limits.memory: {mebibytes}Mi, or more"),
        }
    }

    pub(super) fn cpuset(list: &str, count: usize) -> Fix {
        Fix {
            shell: format!(
                "choose --cores among the allowed CPUs, or for unpinned cores: taskset -c {list} COMMAND"
            ),
            systemd: format!("AllowedCPUs={list}"),
            docker: format!("--cpuset-cpus {list}"),
            kubernetes: format!(
                "cpu: {count} in both requests and limits of a Guaranteed pod, with the kubelet's \
                 cpuManagerPolicy: static; the kubelet picks the CPUs, so leave --cores out"
            ),
        }
    }

    pub(super) fn cpu_quota(cpus: usize) -> Fix {
        Fix {
            shell: format!("sudo systemd-run --scope --uid $USER -p CPUQuota={cpus}00% COMMAND"),
            systemd: format!("CPUQuota={cpus}00%, or none"),
            docker: format!("--cpus {cpus}, or none"),
            kubernetes: format!("resources.limits.cpu: {cpus}, or none"),
        }
    }

    /// Sysctls under `net.core` are set on the host, because a container cannot set them.
    pub(super) fn socket_buffers(sysctls: &[(String, String)]) -> Fix {
        let each = |separator: &str, form: &dyn Fn(&str, &str) -> String| {
            Vec::from_iter(sysctls.iter().map(|(key, value)| form(key, value))).join(separator)
        };
        let outside = |key: &str, value: &str, place: &str| {
            key.starts_with("net.core.")
                .then(|| format!("on the {place}: sudo sysctl -w {key}={value}"))
        };
        let on_node = sysctls
            .iter()
            .filter_map(|(key, value)| outside(key, value, "node"));
        let entries = sysctls
            .iter()
            .filter(|(key, value)| outside(key, value, "node").is_none());
        let entries = Vec::from_iter(
            entries.map(|(key, value)| format!("{{name: {key}, value: \"{value}\"}}")),
        );
        let in_pod = (!entries.is_empty()).then(|| {
            format!(
                "in the pod's spec.securityContext, sysctls: [{}]; a kubelet before 1.32 needs them in --allowed-unsafe-sysctls",
                entries.join(", ")
            )
        });
        Fix {
            shell: format!(
                "sudo sysctl -w {}",
                each(" ", &|key, value| format!("{key}='{value}'"))
            ),
            systemd: format!(
                "{} in /etc/sysctl.d/90-ringweir.conf",
                each(" and ", &|key, value| format!("{key}={value}"))
            ),
            docker: each(" and ", &|key, value| {
                outside(key, value, "host").unwrap_or(format!("--sysctl {key}='{value}'"))
            }),
            kubernetes: Vec::from_iter(on_node.chain(in_pod)).join(" and "),
        }
    }
}
