"""Test hosts on one machine, connected by a bridge.

Each host has its own PID, mount and network namespaces, its own HOME and /tmp, and no default route. Ray's commands,
which kill processes by name, run only inside them.
"""

import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE
from support.commands import have_exited, wait_until

REPOSITORY = Path(__file__).parents[2]
ADDRESSES = {"laptop": "192.0.2.2", "head": "192.0.2.10", "worker1": "192.0.2.11", "worker2": "192.0.2.12"}
HOME = "/mnt/home"
ENVIRONMENT = {
    "HOME": HOME,
    "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    "HF_HUB_CACHE": HF_HUB_CACHE,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
}
SSHD_COMMAND = "/usr/sbin/sshd -f /dev/null -h /mnt/host_key -o StrictModes=no -o PidFile=none"
UNSHARE_COMMAND = ["unshare", "--pid", "--mount", "--net", "--uts", "--fork", "--kill-child", "--mount-proc"]
PIPE_OPTIONS = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
COMMAND_TIMEOUT_SECONDS = 600


def generate_ssh_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


class Host:
    """One host of `network`. Its `disk` directory is mounted at /mnt, and survives `power_off`."""

    def __init__(self, network, name):
        self.name = name
        self.disk = network.directory / name
        self.home = self.disk / "home"
        self._network = network
        self._init_process = None
        self._boot_count = 0
        self._create_disk()
        self.boot()

    def replace_with_empty_host(self):
        """Power off, and boot with a new disk at the same address."""
        self.power_off()
        shutil.rmtree(self.disk)
        self._create_disk()
        self.boot()

    def _create_disk(self):
        for directory in (self.home / ".ssh", self.disk / "tmp"):
            directory.mkdir(parents=True)
        (self.home / ".ssh/authorized_keys").write_text((self._network.directory / "key.pub").read_text())
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # stops a head from requesting cloud metadata
        host_entries = "".join(f"{address} {host_name}\n" for host_name, address in ADDRESSES.items())
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost\n{host_entries}")
        (self.disk / "passwd").write_text(f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:999:65534::/run/sshd:/bin/false\n")
        generate_ssh_key(self.disk / "host_key")

    def boot(self):
        command = [*UNSHARE_COMMAND, "bash", "-ec", self._create_boot_script()]
        self._unshare_process = subprocess.Popen(command, cwd="/", stderr=subprocess.STDOUT, **PIPE_OPTIONS)
        assert self._unshare_process.stdout.readline() == "ready\n"
        [self._init_process] = psutil.Process(self._unshare_process.pid).children()
        self._boot_count += 1
        self._connect_to_bridge()
        if self.name != "laptop":
            self.run(SSHD_COMMAND)

    def _create_boot_script(self):
        lines = [f"mount --bind {shlex.quote(str(self.disk))} /mnt", "rm -rf /mnt/tmp/ray"]
        for path in (REPOSITORY, sys.prefix, sys.base_prefix, HF_HUB_CACHE):
            if Path(path).is_relative_to("/tmp"):  # the host's own /tmp would hide it
                quoted_path = shlex.quote(str(path))
                lines.append(f"mkdir -p /mnt{quoted_path}; mount --bind {quoted_path} /mnt{quoted_path}")
        lines += [
            "mount --rbind /mnt/tmp /tmp",
            "for file in hosts passwd; do mount --bind /mnt/$file /etc/$file; done",
            "for directory in /run /dev/shm; do mount -t tmpfs none $directory; done; mkdir /run/sshd",
            f"mount --bind -o ro {shlex.quote(sys.prefix)} {shlex.quote(sys.prefix)}",
        ]
        if self.name != "laptop":  # a node must run only the code that a launch uploads
            lines.append(f"mount -t tmpfs none {shlex.quote(str(REPOSITORY / 'src'))}")
        lines.append(f"hostname {self.name}; ip link set lo up; echo ready; cat; exit")
        return "\n".join(lines)

    def _connect_to_bridge(self):
        address = ADDRESSES[self.name]
        interface = f"{self.name}-{self._boot_count}"
        mac_address = f"02:00:00:00:00:{address.rpartition('.')[2]:0>2}"
        ip_link = f"nsenter -t {self._network.bridge_process.pid} -n ip link"
        peer = f"peer name eth0 address {mac_address} netns {self._init_process.pid}"
        script = f"{ip_link} add {interface} type veth {peer}; {ip_link} set {interface} master switch up"
        subprocess.run(["sh", "-ec", script], check=True)
        self.run(f"ip addr add {address}/24 dev eth0 && ip link set eth0 up")
        assert "default" not in self.run("ip route").stdout

    def power_off(self):
        if self._init_process:
            with self._unshare_process:
                self._init_process.kill()
            wait_until(lambda: have_exited([self._init_process]))
            self._init_process = None

    def start(self, script, **options):
        """Start a shell script in this host's home directory, and return its process."""
        nsenter = ["nsenter", "-t", str(self._init_process.pid), "-p", "-m", "-n", "-u"]
        command = [*nsenter, "bash", "-c", f"cd; {script}"]
        environment = ENVIRONMENT | ({"PYTHONPATH": str(REPOSITORY / "src")} if self.name == "laptop" else {})
        return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, text=True, **options)

    def run(self, script, exit_code=0):
        """Run a shell script, and assert its `exit_code` unless that is None.

        Output goes through files, because a server that the script leaves running would hold a pipe open.
        """
        stdout_path, stderr_path = self.disk / "stdout", self.disk / "stderr"
        with stdout_path.open("w") as stdout, stderr_path.open("w") as stderr:
            returncode = self.start(script, stdout=stdout, stderr=stderr).wait(COMMAND_TIMEOUT_SECONDS)
        process = subprocess.CompletedProcess(script, returncode, stdout_path.read_text(), stderr_path.read_text())
        stdout_path.unlink()
        stderr_path.unlink()
        assert exit_code in (None, returncode), process.stdout + process.stderr
        if "dyssweep " in script:
            assert "Traceback" not in process.stderr, process.stderr
        return process

    def find_processes(self, command_line):
        """Return the processes in this host's PID namespace whose command line contains `command_line`."""
        namespace = Path(f"/proc/{self._init_process.pid}/ns/pid").readlink()
        matches = []
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess, OSError):
                is_on_host = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_on_host and command_line in " ".join(process.cmdline()):
                    matches.append(process)
        return matches


class Network(ExitStack):
    """A context manager with one `Host` attribute for each name in `ADDRESSES`. The laptop can ssh to the others."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        command = ["unshare", "--net", "sh", "-ec", "ip link add switch up type bridge; echo ready; cat"]
        self.bridge_process = self.enter_context(subprocess.Popen(command, **PIPE_OPTIONS))
        assert self.bridge_process.stdout.readline() == "ready\n"
        generate_ssh_key(directory / "key")
        for name in ADDRESSES:
            host = Host(self, name)
            setattr(self, name, host)
            self.callback(host.power_off)
        (directory / "key").rename(self.laptop.home / ".ssh/dyssweep")
