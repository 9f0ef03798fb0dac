import typer
from typer.testing import CliRunner

from monoidal.cli.job import Job, add_job_command


def test_arguments_after_double_dash_go_to_beam():
    def print_arguments(job: Job, files: list[str]):
        print(files, job.runner, job.master, job.beam_args)

    app = typer.Typer()
    add_job_command(app, print_arguments)
    result = CliRunner().invoke(app, ["a", "--runner", "flink", "b", "--", "--master=x", "c"])
    assert result.output == "['a', 'b'] flink None ['--master=x', 'c']\n"
