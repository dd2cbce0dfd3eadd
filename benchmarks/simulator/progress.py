"""A workload under way: which tasks are ready, and when the last one ended."""


class Progress:
    def __init__(self, workload, clock, on_ready):
        self.workload, self.clock, self._on_ready = workload, clock, on_ready
        self.left = len(workload.seconds)
        self.finished = None
        self._children = workload.children
        self._parents_left = {task: len(parents) for task, parents in workload.parents.items()}

    def begin(self):
        for task in range(self.left):
            if self.workload.arrivals:
                self.clock.after(self.workload.arrivals[task], self._on_ready, task)
            elif task not in self._parents_left:
                self._on_ready(task)

    def done(self, task):
        self.left -= 1
        if not self.left:
            self.finished = self.clock.now
        for child in self._children.get(task, ()):
            self._parents_left[child] -= 1
            if self._parents_left[child]:
                continue
            if self.workload.thinking is None:
                self._on_ready(child)
            else:
                self.clock.after(self.workload.thinking, self._on_ready, child)
