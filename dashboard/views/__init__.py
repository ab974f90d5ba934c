"""The dashboard's pages, one to a file. `PAGES` gives each one's title, the question it answers, and its view."""

from kernelfleet.dashboard.views import dispatch, fleet, history, kernels, machines, models, runs, tuning

PAGES = [
    ("Fleet", "What needs attention?", fleet.view),
    ("Machines", "Which machine runs each kernel fastest, and how near is it to its limit?", machines.view),
    ("Models", "Which machine is predicted to run my model fastest, and where does the time go?", models.view),
    ("Kernels", "Which variant wins, at which sizes?", kernels.view),
    ("Dispatch", "Which backend should a runtime pick, and what does a wrong pick cost?", dispatch.view),
    ("Tuning", "Which configuration of a kernel is fastest, and what does it gain?", tuning.view),
    ("History", "What got slower, when, and what changed then?", history.view),
    ("Runs", "How far has a run got, and what failed?", runs.view),
]
