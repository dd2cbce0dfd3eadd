"""A lab as block tests see it: its blocks, its site's health, and what the batch system was asked."""

import os
import shlex
import shutil
import tomllib

from .basics import outside_data, wait_for


class Stage:
    def __init__(self, lab):
        self.lab = lab
        lab.write("bin/.keep", "")
        lab.env["PATH"] = f"{lab.dir / 'bin'}:{lab.env['PATH']}"

    def command(self, name, body):
        """Puts a shell script before any command of that name, which it can call as `$real`."""
        real = shlex.quote(shutil.which(name, path=os.environ["PATH"]) or "false")
        head = f"#!/bin/bash\nreal={real} lab={shlex.quote(str(self.lab.dir))}\n"
        script = self.lab.write(f"bin/.{name}", f"{head}{body}\n")
        script.chmod(0o755)
        script.replace(script.with_name(name))

    def imported(self, incident):
        """The settings of an incident's one site, without the places that exist only there."""
        self.lab.env["rundir"] = str(self.lab.dir)
        text = self.lab.run("import", outside_data(f"incidents/{incident}.xml")).stdout
        (site,) = tomllib.loads(text)["sites"].values()
        return {key: value for key, value in site.items() if key not in ("ssh", "workdir", "scratch")}

    def hold(self, batch, count, *options):
        """Submits jobs that run until the gate of the batch's name is opened."""
        self.lab.run(f"submit --batch {batch} --array 1-{count}", *options, "--", "sh", "-c", self.lab.until(batch))

    def blocks(self, *states):
        """Oldest first, as `blocks --json` gives them."""
        blocks = [block.to_json() for block in self.lab.reader.blocks()]
        return sorted((b for b in blocks if not states or b["state"] in states), key=lambda block: block["submitted"])

    def wait_for_blocks(self, count, *states):
        return wait_for(lambda: len(found := self.blocks(*states)) == count and found, f"{count} blocks in {states}")

    def site(self):
        return self.lab.reader.site("cluster").fields

    def wait_for_failures(self, rounds):
        wait_for(lambda: int(self.site().get("failures", 0)) >= rounds, f"{rounds} rounds of failed blocks")

    def files(self):
        """What blocks have left in the site's workdir."""
        return sorted((self.lab.home / "sites" / "cluster" / "blocks").iterdir())

    def log(self):
        return "".join(path.read_text() for path in self.lab.home.glob("**/scheduler*.log"))


class SlurmStage(Stage):
    def __init__(self, lab, cluster):
        super().__init__(lab)
        self.cluster = cluster

    def configure(self, **settings):
        """Unless a test says otherwise, blocks have whole nodes and stay for a while. None leaves a setting out."""
        site = {"lrm": "slurm", "cores_per_node": 8, "poll_interval": "1s", "shared_nodes": False}
        site |= {"idle_timeout": "2m"} | settings
        self.lab.configure(cluster={key: value for key, value in site.items() if value is not None})

    def ask(self, *argv):
        return self.cluster.run(argv, check=True).stdout

    def queue(self, field="%i"):
        """One field of each job that is queued or running."""
        return self.ask("squeue", "--noheader", "--all", f"--format={field}").split()

    def wait_for_empty_queue(self):
        wait_for(lambda: not self.queue(), "an empty squeue", interval=0.2)

    def close_queue(self):
        """Blocks are accepted, and none starts."""
        self.ask("scontrol", "update", "PartitionName=main", "State=DOWN")

    def open_queue(self):
        self.ask("scontrol", "update", "PartitionName=main", "State=UP")
