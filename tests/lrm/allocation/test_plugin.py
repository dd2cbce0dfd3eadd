"""A batch system from another package can describe its allocations, so `--here` and agents work in them."""

PLUGIN = """
from pilotq.lrm.adapter import Allocation
from pilotq.lrm.adapters.manual import Manual


class ToyAllocation(Allocation):
    lrm = "toy"
    id_variable = "TOY_JOB"
    prefixes = ("TOY_",)
    passed_to_jobs = ("TOY_JOB",)

    @property
    def cores(self):
        return int(self.environ["TOY_CORES"])

    def share_variables(self, share):
        return {"TOY_CORES": share.resources.cores}


class Toy(Manual):
    allocation = ToyAllocation
"""


def test_jobs_run_here_in_a_plugins_allocation_and_see_their_share_of_it(lab):
    lab.write("plugin/toy_lrm.py", PLUGIN)
    lab.write("plugin/toy_lrm-1.dist-info/METADATA", "Name: toy-lrm\nVersion: 1\n")
    lab.write("plugin/toy_lrm-1.dist-info/entry_points.txt", "[pilotq.lrm]\ntoy = toy_lrm:Toy\nlost = toy_lrm:No\n")
    lab.env |= {"PYTHONPATH": str(lab.dir / "plugin"), "TOY_JOB": "7", "TOY_CORES": "3", "TOY_QUEUE": "q"}
    said = lab.run("run --here --batch b --cores 2 -- sh -c", 'echo "$TOY_JOB $TOY_CORES $TOY_QUEUE."').stdout
    assert (said, lab.jobs("b")["1"]["block"]) == ("7 2 .\n", "here-toy-7")
    assert "cores_per_node is 3" in lab.run("run --here --cores 4 -- true", status=2).stderr
