import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def colcon(workspace, *words):
    done = subprocess.run(
        ['colcon', *words], cwd=workspace, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout + done.stderr


def test_a_workspace_with_this_repository_does_not_build_the_example(tmp_path):
    (tmp_path / 'src').mkdir()
    (tmp_path / 'src/triathlon_ros').symlink_to(ROOT)
    assert colcon(tmp_path, 'list', '--names-only') == (0, 'triathlon_ros\n')


def test_a_user_s_package_tests_its_bag_under_colcon(tmp_path):
    package = shutil.copytree(ROOT / 'examples/bag_tests', tmp_path / 'src/bag_tests')
    code, said = colcon(tmp_path, 'build')
    assert code == 0, said
    test = 'test', '--return-code-on-test-failure', '--event-handlers', 'console_direct+'
    code, said = colcon(tmp_path, *test)
    assert code == 0 and '3 answers are as expected' in said, said
    assert colcon(tmp_path, 'test-result')[0] == 0

    expected = package / 'test/table.yaml'
    expected.write_text(expected.read_text().replace('0.705]', '0.755]'))
    code, said = colcon(tmp_path, *test)
    assert code != 0 and 'table.yaml:7: tugboat differs' in said, said
    code, said = colcon(tmp_path, 'test-result', '--verbose')
    assert code == 1 and 'the origin is' in said, said
