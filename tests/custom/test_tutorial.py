"""The tutorial and the README, followed from top to bottom."""

import pytest
from pages import EXIT_STATUS, ROOT, blocks_of, follow
from support import need

import npuverify as nv


def without_fragments(page):
    """Python that has no file name is a piece of the reader's own test."""
    return [(language, title, body) for language, title, body in blocks_of(page) if title or language != "python"]


def test_the_tutorial_works_as_written(tmp_path):
    assert follow(blocks_of("docs/tutorial.md"), tmp_path)


def test_the_page_on_pytest_works_as_written(tmp_path):
    follow(without_fragments("docs/pytest.md"), tmp_path)
    assert '<header class="pass">' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_readme_works_as_written(tmp_path):
    """The first block is `make demo` and `make test`."""
    (tmp_path / "kernel.py").write_text((ROOT / "examples/first_kernel/kernel.py").read_text())
    assert follow(without_fragments("README.md")[1:], tmp_path)


def test_the_chinese_readme_has_the_same_files_commands_and_output():
    """So following the English one checks both."""

    def without_comments(page):
        return [
            (
                language,
                title,
                [(line.split("  # ")[0].rstrip(), EXIT_STATUS.findall(line)) for line in body.splitlines()],
            )
            for language, title, body in blocks_of(page)
        ]

    assert without_comments("README.zh-CN.md") == without_comments("README.md")


@pytest.mark.parametrize("file", ["golden.py", "case.yaml"])
def test_the_demo_is_the_readmes_example(file):
    (body,) = (body for _, title, body in blocks_of("README.md") if title == file)
    assert body == (ROOT / "examples/first_kernel" / file).read_text()


def test_the_page_on_generated_kernels_works_as_written(tmp_path):
    assert follow(blocks_of("docs/generated.md"), tmp_path)


@pytest.mark.parametrize("page", ["README.md", "docs/pytest.md"])
def test_the_lines_for_an_existing_test_pass_a_right_kernel_and_fail_a_wrong_one(page):
    torch = need("torch")
    lines = next(body for language, title, body in blocks_of(page) if language == "python" and not title)
    x, gamma = torch.linspace(-2, 2, 300).view(3, 100).half(), torch.linspace(1, 2, 100).half()

    def rms_norm(x, gamma, eps=1e-6):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * gamma

    def run(factor):
        def my_kernel(x, gamma=None):
            return (factor * (x.float().softmax(-1) if gamma is None else rms_norm(x.float(), gamma))).half()

        names = {"torch": torch, "F": torch.nn.functional, "nv": nv, "rms_norm": rms_norm, "my_kernel": my_kernel}
        exec(lines, names | {"x": x, "gamma": gamma})

    run(factor=1)
    with pytest.raises(AssertionError, match="FAIL"):
        run(factor=1.005)
