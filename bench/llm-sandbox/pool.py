"""Times llm-sandbox's container pool. Takes a JSON task, and prints what bench/spawn.c does."""

import json
import sys
import time

import docker
from llm_sandbox.pool import PoolConfig, PooledSandboxSession, create_pool_manager

WORKDIR = "/tmp/sandbox"

# toolq's default limits, with no CPU quota. The user stays root: no other could read the uploaded program.
CONTAINER = {
    "mem_limit": "512m",
    "memswap_limit": "512m",
    "pids_limit": 256,
    "security_opt": ["no-new-privileges"],
    "network_mode": "none",
    "stop_signal": "SIGKILL",
}


def main() -> None:
    task = json.loads(sys.argv[1])
    client = docker.DockerClient(base_url=task["engine"])
    client.images.get(task["image"])  # fails here, where the pool would try to pull it
    pool = create_pool_manager(
        client=client,
        config=PoolConfig(max_pool_size=1),
        image=task["image"],
        runtime_configs=CONTAINER,
        skip_environment_setup=True,  # that step upgrades pip from the network
    )

    def call() -> float:
        start = time.perf_counter()
        with PooledSandboxSession(pool, workdir=WORKDIR) as session:
            result = session.run(task["code"])
        if result.stdout != task["output"]:
            raise RuntimeError(f"llm-sandbox gave {result}")
        return time.perf_counter() - start

    with pool:
        with PooledSandboxSession(pool, workdir=WORKDIR) as session:
            environment = session.python_executable_path.removesuffix("/bin/python")
            session.execute_command(f"python -m venv --without-pip --system-site-packages {environment}")
        call()  # to warm up
        seconds = [call() for _ in range(task["calls"])]
    print(sum(seconds), *seconds, sep="\n")


if __name__ == "__main__":
    main()
