import torch
from scipy.spatial.transform import Rotation

from triathlon_ros.tasks.object_model import Symmetry
from triathlon_ros.training.objectives import PoseObjective
from triathlon_ros.training.recipe import load_recipe

RECIPE = load_recipe('default', 'pose', 'rgb', 'bat')
TRUE = Rotation.random(random_state=3)
TRUTH = {'label': torch.tensor([0]), 'rotation': torch.tensor(TRUE.as_matrix()[None]).float()}


def outputs_for(rotation):
    values = [5, 0, *rotation.as_matrix().T[:2].ravel(), 0]
    return torch.tensor([values], dtype=torch.float32, requires_grad=True)


def test_the_loss_forgives_a_declared_symmetry():
    spun = outputs_for(TRUE * Rotation.from_euler('z', 120, degrees=True))
    plain = PoseObjective(['can'], RECIPE, {})
    round_ = PoseObjective(['can'], RECIPE, {'can': Symmetry(axes=((0, 0, 1),))})
    assert round_.correct(spun, TRUTH) and not plain.correct(spun, TRUTH)
    assert round_.loss(spun, TRUTH) < 0.1 < 2 < plain.loss(spun, TRUTH)


def test_a_ball_has_no_wrong_rotation():
    tumbled = outputs_for(TRUE * Rotation.from_euler('xy', (70, 50), degrees=True))
    ball = PoseObjective(['ball'], RECIPE, {'ball': Symmetry(axes=((1, 0, 0), (0, 1, 0)))})
    ball.loss(tumbled, TRUTH).backward()
    assert ball.correct(tumbled, TRUTH) and not tumbled.grad[0, 2:8].any()


def test_a_perfect_rotation_has_a_finite_gradient():
    outputs = outputs_for(TRUE)
    PoseObjective(['can'], RECIPE, {}).loss(outputs, TRUTH).backward()
    assert outputs.grad.isfinite().all()
