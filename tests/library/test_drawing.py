from concurrent.futures import ThreadPoolExecutor

import numpy as np

from flawline import Defect, Verdict
from flawline.drawing import annotate


def test_threads_that_draw_at_once_get_the_pictures_that_they_would_alone():
    scratch = Defect("scratch", 0.9, (10, 30, 90, 90), ((10, 30), (90, 30), (90, 90), (10, 90)))

    def picture(side):
        return annotate(np.zeros((side, side), np.uint8), Verdict.NG, [scratch] * 3)

    alone = {side: picture(side) for side in (200, 900)}
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda side: np.array_equal(picture(side), alone[side]), [200, 200, 900] * 400))
