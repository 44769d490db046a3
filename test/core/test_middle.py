from dataclasses import replace

from triathlon_ros import Answer, Box, Detection, Extent
from triathlon_ros.fewshot.selection import nearest_the_middle

SIZE = 640, 480


def found(*boxes):
    things = tuple(Detection('thing', 0.9, box, None) for box in boxes)
    return Answer('tabletop', 'rgbd', 0, '', detections=things)


def part(box, center, size):
    return Detection('thing', 0.9, box, None, extent=Extent(center, (0, 0, 0, 1), size))


def test_a_large_thing_under_the_middle_goes_before_its_small_neighbour():
    large, small = Box(100, 100, 230, 300), Box(335, 230, 20, 20)
    assert nearest_the_middle(found(small, large), SIZE).box == large
    on_top = Box(300, 220, 40, 40)
    assert nearest_the_middle(found(large, on_top), SIZE).box == on_top


def test_a_thing_that_is_found_in_parts_is_taken_whole_and_without_its_neighbours():
    hull = part(Box(240, 250, 160, 50), (0, 0, 0.02), (0.2, 0.1, 0.04))
    cabin = part(Box(290, 190, 60, 70), (0.03, 0, 0.07), (0.05, 0.05, 0.06))
    beside = part(Box(380, 200, 60, 70), (0.14, 0, 0.05), (0.06, 0.06, 0.1))
    on_the_next_shelf = part(Box(290, 20, 60, 70), (0, 0, 0.35), (0.06, 0.06, 0.1))
    things = replace(found(), detections=(cabin, beside, hull, on_the_next_shelf))
    assert nearest_the_middle(things, SIZE) == replace(hull, box=Box(240, 190, 160, 110))


def test_a_thing_is_taken_without_the_plate_that_it_stands_on():
    plate = part(Box(220, 230, 200, 120), (0, 0, 0.015), (0.24, 0.24, 0.03))
    can = part(Box(290, 170, 60, 120), (0, 0, 0.07), (0.07, 0.07, 0.14))
    assert nearest_the_middle(replace(found(), detections=(plate, can)), SIZE) == can


def test_a_bystander_or_a_refusal_gives_nothing():
    assert nearest_the_middle(found(Box(0, 200, 150, 80)), SIZE) is None
    assert nearest_the_middle(found(), SIZE) is None
    assert nearest_the_middle(replace(found(Box(300, 220, 40, 40)), refusal='dark'), SIZE) is None


def test_the_overlap_of_boxes_is_their_intersection_over_their_union():
    assert Box(0, 0, 4, 2).overlap(Box(2, 0, 4, 2)) == 1 / 3
    assert Box(0, 0, 4, 2).overlap(Box(5, 3, 4, 2)) == Box(0, 0, 0, 0).overlap(Box(0, 0, 0, 0)) == 0
