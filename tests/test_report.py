"""Reports of each verdict, for EEG and for fMRI, as a browser shows and prints them."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import mindcine

VERDICTS = {"Decoded": True, "Not decoded": False, "Cannot tell": None}
CASES = [(modality, verdict) for modality in ("eeg", "fmri") for verdict in VERDICTS]
LABELS = ["<img src=x onerror=alert(1)>", "=face $x^"]
A4_WIDTH = 703  # In pixels, inside the margins.
MASK = np.arange(4 * 5 * 3).reshape(4, 5, 3) % 7 > 0
AFFINE = np.diag([2.0, 2, 3, 1])


def write_study(folder, modality, verdict):
    """Two simulated classes. In fMRI they are pictures, which the voxels of the first slice tell apart."""
    rng, tested = np.random.default_rng(0), 4 if verdict == "Cannot tell" else 40
    kinds = np.concatenate([rng.permutation(count) % 2 for count in (40, tested)])
    table = pd.DataFrame({"label": np.array(LABELS)[kinds], "index": range(len(kinds)), "duration": 0.5})
    table["group"], signal = table.index >= 40, 3 * kinds * (verdict != "Not decoded")
    if modality == "eeg":
        volts = rng.normal(size=(len(kinds), 2, 60))
        volts[:, 0, 20:40] += signal[:, None]
        np.save(folder / "eeg.npy", 1e-5 * volts)
        table["recording"], settings = "eeg.npy", {}
    else:
        betas = rng.normal(size=(*MASK.shape, len(kinds)))
        betas[:, :, 0] += signal
        nibabel.save(nibabel.Nifti1Image(betas, AFFINE), folder / "betas.nii")
        nibabel.save(nibabel.Nifti1Image(MASK.astype(np.uint8), AFFINE), folder / "mask.nii")
        for kind in (0, 1):
            Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).save(folder / f"{kind}.png")
        table = table.assign(recording="betas.nii", stimulus=[f"{kind}.png" for kind in kinds])
        settings = dict(mask="mask.nii", size="8x8", generator="none")
        settings |= dict.fromkeys(["frame_classifier", "clip_judge", "feature_model"])
    table.to_csv(folder / "trials.csv", index=False)
    return settings | dict(modality=modality, preset="light", decoder="ridge", simulated=True)


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser):
    """Opens a run's report offline. Afterwards, it must have asked for nothing and logged no error."""
    page, noise = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.startswith("data:") or noise.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, noise.append)

    def open_report(folder):
        page.emulate_media(media="screen")
        page.goto(report := (folder / "report.html").as_uri())
        noise.remove(report)
        return page

    yield open_report
    page.close()
    assert not noise


def right_edge(page, selector):
    return page.eval_on_selector_all(
        selector, "all => Math.max(...all.map(x => x.getBoundingClientRect().right))"
    )


def check_first_screen_and_print(page, verdict):
    assert page.inner_text("#verdict").startswith(verdict)
    assert "chance" in page.inner_text(".tiles") and "test trials" in page.inner_text(".tiles")
    assert page.is_visible("#simulated")
    assert all(page.eval_on_selector_all("img", "all => all.map(picture => picture.naturalWidth)"))
    page.eval_on_selector_all("details", "all => all.forEach(part => part.open = true)")
    for width, height in [(1200, 700), (375, 667)]:
        page.set_viewport_size({"width": width, "height": height})
        box = page.locator("#verdict").bounding_box()
        assert box["y"] + box["height"] < height
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert right_edge(page, ".scores td") <= width

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    assert right_edge(page, "td, th, img, video") <= A4_WIDTH
    assert not page.is_visible(".buttons button")


def check_figures(folder, modality):
    names = {path.stem for path in folder.glob("figures/*.png")}
    assert names == {path.stem for path in folder.glob("figures/*.pdf")}
    assert {"scores", "confusion_seen", "time_course" if modality == "eeg" else "voxel_map"} <= names
    for name in names:
        with Image.open(folder / f"figures/{name}.png") as picture:
            assert picture.info["Title"].endswith("(simulated data)")
    assert "simulated" in (folder / "methods.md").read_text()


def check_pictures_and_sorting(page, folder):
    table = pd.read_csv(folder / "trials.csv")
    assert page.locator("#random img").count() == 12 and not page.locator("video").count()
    page.get_by_text("A table of 40 test trials").click()
    for ascending in (True, False):
        page.get_by_role("button", name="pixel_r").click()
        shown = list(map(float, page.locator("#trials td:last-child").all_inner_texts()))
        assert np.allclose(shown, table.pixel_r.sort_values(ascending=ascending), atol=5e-4)
    assert LABELS[0] in page.inner_text("#trials") and set(table.label) == {LABELS[0], f"'{LABELS[1]}"}


def check_voxel_map(folder):
    image = nibabel.load(folder / "voxel_r.nii.gz")
    r = image.get_fdata()
    assert np.array_equal(image.affine, AFFINE) and not r[~MASK].any()
    assert r[:, :, 0][MASK[:, :, 0]].min() > 0.6 > np.abs(r[:, :, 1:]).max()


def test_a_decoded_eeg_report(finished_run, opened):
    check_first_screen_and_print(opened(finished_run[0]), "Decoded")
    check_figures(finished_run[0], "eeg")


@pytest.mark.parametrize("modality, verdict", CASES[1:])
def test_the_other_reports(modality, verdict, opened, tmp_path):
    scores = mindcine.run(tmp_path, out := tmp_path / "run", **write_study(tmp_path, modality, verdict))
    assert scores.decoded is VERDICTS[verdict]
    check_first_screen_and_print(opened(out), verdict)
    check_figures(out, modality)
    if (modality, verdict) == ("fmri", "Decoded"):
        check_pictures_and_sorting(opened(out), out)
        check_voxel_map(out)


def test_videos_play_pause_and_enlarge_and_wait_under_reduced_motion(finished_run, opened):
    playing = "[...document.querySelectorAll('video')].filter(video => !video.paused).length"
    page = opened(finished_run[0])
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    assert [page.locator(f"#{name} video").count() for name in ("random", "best", "worst")] == [12, 3, 3]
    figure, started = page.locator("#random figure").first, page.evaluate(playing)
    figure.get_by_role("button", name="Pause").click()
    assert page.evaluate(playing) == started - 1
    page.get_by_role("button", name="Pause all videos").click()
    assert page.evaluate(playing) == 0

    small = figure.locator("video").bounding_box()["width"]
    figure.get_by_role("button", name="Enlarge").click()
    assert figure.locator("video").bounding_box()["width"] > 2 * small
    page.keyboard.press("Escape")
    assert figure.locator("video").bounding_box()["width"] == small

    page.emulate_media(reduced_motion="reduce")
    assert opened(finished_run[0]).evaluate(playing) == 0
