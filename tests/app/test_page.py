"""The page, used in headless Chromium as a person would use it."""

import io
import re
import zipfile

import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import GPS, IFD, Base
from skimage import data

from eaformer_arch.weights.catalogue import build_model_table
from eaformer_arch.weights.files import list_bundled_names

expect = pytest.importorskip("playwright.sync_api").expect

from benchmarks.browser import CHROMIUM, PageDriver, launch_chromium  # noqa: E402

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the path: apt install chromium")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as started:
        yield started


@pytest.fixture
def page(browser, app):
    """In every test, the page requests only the app's URLs, and has no script error or policy violation."""
    page, urls, errors = browser.new_page(viewport={"width": 1280, "height": 800}), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert urls and not [url for url in urls if not url.startswith(app.url)]
    assert not errors


@pytest.fixture
def driver(page, app):
    return PageDriver(page, app.url, timeout_seconds=60)


@pytest.fixture
def write_image(tmp_path):
    def write_jpeg(name, size=(48, 32), gain=1.0):
        exif = PIL.Image.Exif()
        exif.update({Base.Orientation: 8, Base.Artist: "Someone", IFD.GPSInfo: {GPS.GPSLatitudeRef: "N"}})
        image = PIL.Image.fromarray((data.coffee() * gain).astype(np.uint8))
        image.resize(size[::-1]).save(tmp_path / name, "JPEG", exif=exif)
        return tmp_path / name

    return write_jpeg


@pytest.fixture
def run_command(eaformer, tmp_path):
    """Returns the bytes that `eaformer restore` writes for one image."""

    def restore_image(source, *flags):
        output_directory = tmp_path / f"restored{len(list(tmp_path.glob('restored*')))}"
        assert eaformer("restore", source, *flags, "-o", output_directory).exit_code == 0
        return next(output_directory.glob(f"{source.stem}.*")).read_bytes()

    return restore_image


def decode_pixels(content):
    return np.array(PIL.Image.open(io.BytesIO(content)).convert("RGB")).astype(int)


def expect_image_width(page, width):
    for selector in ("#before", "#after"):
        expect(page.locator(selector)).to_have_js_property("naturalWidth", width)


def expect_upload_labels(page, labels):
    expect(page.locator("#uploads .help")).to_have_text(labels)


def start_paused_batch(driver, app):
    app.pause_file.touch()
    driver.press_button("Restore all")
    expect(driver.page.get_by_role("status")).to_contain_text(re.compile(r"Photo 2 of \d: paused"))


def test_models_run_in_order_and_earlier_results_stay(driver, page, write_image, run_command):
    source = write_image("dark.jpg", gain=0.2)
    driver.upload_files(source)
    driver.choose_models("lowlight")
    assert driver.run_job() == "1 of 1 restored."
    driver.choose_models("lowlight", "denoise")
    driver.run_job()
    expect(page.locator("#results button")).to_have_text(["lowlight, 100%", "lowlight → denoise, 100%"])
    expected = run_command(source, "-m", "lowlight", "-m", "denoise")
    assert driver.download_file() == ("dark_lowlight+denoise.png", expected)
    driver.press_button("lowlight, 100%")
    assert driver.download_file() == ("dark_lowlight.png", run_command(source, "-m", "lowlight"))


def test_strength_applies_at_once_and_the_download_is_what_is_shown(driver, page, write_image, run_command):
    source = write_image("café 1.jpg", gain=0.2)
    driver.upload_files(source)
    driver.choose_models("lowlight")
    driver.run_job()
    page.get_by_label("Strength", exact=True).fill("0.5")
    name, content = driver.download_file()
    assert name == "café 1_lowlight_strength50.png"
    assert content == run_command(source, "-m", "lowlight", "--strength", 0.5)

    driver.press_button("Actual size")
    page.get_by_role("slider", name="Divider").press("Home")
    expect(page.locator("#stage .loading")).to_have_count(0)
    shown = decode_pixels(page.screenshot(clip=page.locator("#after").bounding_box()))
    expected = decode_pixels(content)
    assert np.abs(shown.mean((0, 1)) - expected.mean((0, 1))).max() < 2
    assert expected.mean() - np.array(PIL.Image.open(source)).mean() > 10

    driver.run_job("Preview")
    expect(driver.get_button("Download")).to_be_disabled()


def test_a_dropped_photo_is_added_and_restored(driver, page, write_image):
    driver.upload_files(write_image("first.jpg"))
    transfer = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "second.jpg"));
            return transfer;
        }""",
        list(write_image("second.jpg").read_bytes()),
    )
    page.locator("#uploads").dispatch_event("drop", {"dataTransfer": transfer})
    driver.wait_until_idle()
    expect(page.locator("#uploads .name")).to_have_text(["first.jpg", "second.jpg"])
    driver.run_job()
    expect_upload_labels(page, ["Not restored", "own.pth, 100%"])


def test_results_stay_after_cancel_until_removed(driver, page, app, write_image):
    driver.upload_files(*map(write_image, ["a.jpg", "paused.jpg", "c.jpg"]))
    assert driver.run_job("Restore all") == "3 of 3 restored."
    driver.choose_models("derain")
    start_paused_batch(driver, app)
    assert 1 / 3 <= page.locator("#progress").evaluate("bar => bar.value") < 2 / 3
    assert driver.run_job("Cancel") == "Cancelled. 1 of 3 restored."
    expect_upload_labels(page, ["derain, 100%", "own.pth, 100%", "own.pth, 100%"])
    names = zipfile.ZipFile(io.BytesIO(driver.download_file("Download all")[1])).namelist()
    assert names == ["a_derain.png", "paused_own.png", "c_own.png"]

    driver.press_button("Remove result")
    expect_upload_labels(page, ["own.pth, 100%"] * 3)
    page.get_by_label("Strength", exact=True).fill("0.25")
    driver.press_button("Use this strength for all photos")
    driver.press_button("Remove photo")
    expect_upload_labels(page, ["own.pth, 25%"] * 2)


def test_a_job_survives_a_reload_and_a_lost_connection(driver, page, app, write_image):
    driver.upload_files(*map(write_image, ["a.jpg", "paused.jpg"]))
    start_paused_batch(driver, app)
    page.reload()
    expect_upload_labels(page, ["own.pth, 100%", "Not restored"])
    expect(page.get_by_role("status")).to_contain_text("Photo 2 of 2")
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_contain_text("No connection")
    expect_upload_labels(page, ["own.pth, 100%", "Not restored"])
    app.pause_file.unlink()
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_have_text("2 of 2 restored.")
    assert driver.download_file()[0] == "a_own.png"


def test_the_preview_is_a_crop_of_the_selected_photo(driver, page, write_image):
    driver.upload_files(write_image("a.jpg", (420, 32)), write_image("b.jpg", (40, 32)))
    expect_image_width(page, 384)
    page.get_by_role("button", name="b.jpg").click()
    driver.run_job("Preview")
    expect_image_width(page, 40)


def test_weights_download_with_progress_cancel_and_one_error(driver, page, app, release_server, write_image):
    driver.choose_models("restormer/denoise")
    expect(page.get_by_text("First use downloads about 100 MB")).to_be_visible()
    driver.upload_files(*map(write_image, ["a.jpg", "b.jpg", "c.jpg"]))
    assert release_server.request_count == 0

    driver.press_button("Restore all")
    expect(page.get_by_role("status")).to_contain_text(re.compile(r"Downloading restormer/denoise: 1\.\d of"))
    assert 0.4 < page.locator("#progress").evaluate("bar => bar.value") <= 0.5
    assert driver.run_job("Cancel") == "Cancelled. 0 of 3 restored."
    assert not [path for path in app.weights.parent.glob("hub/*/*/*") if path.suffix != ".lock"]

    release_server.status = 503
    release_server.can_finish.set()
    driver.run_job("Restore all")
    expect(page.locator("#errors li")).to_have_text([re.compile(r"^cannot download .* answered 503")])
    assert release_server.request_count == 2

    release_server.status = 200
    assert driver.run_job("Restore all") == "3 of 3 restored."
    expect(page.get_by_text("First use downloads")).to_be_hidden()
    assert release_server.request_count == 3 and driver.download_file()[0] == "a_restormer-denoise.png"


def test_the_keyboard_reaches_every_control_and_keeps_its_focus(driver, page, write_image):
    def tab_to(locator):
        for _ in range(60):
            page.keyboard.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {locator}")

    # Playwright starts to intercept the dialog asynchronously, and a key press would not wait for that.
    with page.expect_file_chooser() as chooser:
        tab_to(driver.get_button("Add photos"))
        page.keyboard.press("Enter")
    chooser.value.set_files([write_image("a.jpg"), write_image("b.jpg")])
    expect(page.get_by_role("status")).to_contain_text("Preview ready")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#title")).to_have_text("b.jpg")
    tab_to(driver.get_button("Restore"))
    page.keyboard.press("Enter")
    assert driver.wait_until_idle() == "1 of 1 restored."
    expect(driver.get_button("Restore")).to_be_focused()

    tab_to(driver.get_button("Download"))
    with page.expect_download():
        page.keyboard.press("Enter")
    expect(driver.get_button("Download")).to_be_focused()
    divider = page.get_by_role("slider", name="Divider between before and after")
    tab_to(divider)
    page.keyboard.press("ArrowLeft")
    expect(divider).to_have_attribute("aria-valuenow", "45")
    tab_to(driver.get_button("Zoom in"))
    page.keyboard.press("Enter")
    expect(page.locator("#zoom-level")).to_have_text("300%")

    for summary in page.locator("summary:visible").all():
        summary.press("Enter")
    controls = re.findall(
        r"- '?(?:button|slider|combobox|spinbutton)(.*)", page.locator("body").aria_snapshot()
    )
    assert len(controls) > 20 and all(re.match(r' "[^"]+"', control) for control in controls)


def test_download_and_zoom_are_beside_the_picture(driver, page, write_image):
    driver.upload_files(write_image("a.jpg"))
    driver.run_job()
    for name in ("Download", "Zoom in", "Zoom out", "Fit", "Restore"):
        expect(driver.get_button(name)).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Scroll to zoom")).to_be_in_viewport(ratio=1)
    expect(page.locator("#stage .loading")).to_have_count(0)

    box, divider = page.locator("#stage").bounding_box(), page.get_by_role("slider", name="Divider")
    divider.hover()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 100)
    page.mouse.up()
    expect(page.locator("#after-layer")).to_have_css("clip-path", re.compile(r" 25%\)"))
    page.mouse.wheel(0, -400)
    expect(page.locator("#zoom-level")).to_have_text("300%")

    page.set_viewport_size({"width": 390, "height": 720})
    for name in ("Download", "Zoom in", "Restore"):
        expect(driver.get_button(name)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_camera_files_have_thumbnails_and_complete_names(driver, page, write_image):
    names = [f"IMG_20260412_183015_{index}_BURST_COVER.jpg" for index in range(2)]
    driver.upload_files(*map(write_image, names))
    expect(page.locator("#uploads .name")).to_have_text(names)
    for item in page.locator("#uploads li").all():
        expect(item.locator("img")).to_have_js_property("naturalWidth", 48)
        assert item.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    driver.run_job()
    assert driver.download_file()[0] == names[0].replace(".jpg", "_own.png")


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_model_help_states_purpose_and_limits_with_enough_contrast(driver, page, color_scheme):
    def compute_luminance(selector, css_property):
        color = page.locator(selector).evaluate(f"element => getComputedStyle(element).{css_property}")
        values = np.array(re.fullmatch(r"rgb\((\d+), (\d+), (\d+)\)", color).groups(), float) / 255
        linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722]

    page.emulate_media(color_scheme=color_scheme)
    for name in list_bundled_names():
        driver.choose_models(name)
        expect(page.locator("#model-0")).to_have_accessible_description(re.compile(r"^For .+\. .+\.$"))
    darker, lighter = sorted(
        [compute_luminance("#model-0-help", "color"), compute_luminance("#settings", "backgroundColor")]
    )
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_300_photos_upload_with_256_file_descriptors(driver, page, write_image):
    content = write_image("a.jpg", (8, 8)).read_bytes()
    files = [{"name": f"{index}.jpg", "mimeType": "image/jpeg", "buffer": content} for index in range(300)]
    driver.timeout = 300_000
    driver.upload_files(*files)
    expect(page.locator("#uploads li")).to_have_count(300)
    expect(page.locator("#errors li")).to_have_count(0)
    page.get_by_role("button", name="299.jpg").click()
    driver.run_job()
    assert driver.download_file()[0] == "299_own.png"


def test_the_page_opens_only_with_the_token(browser, app):
    origin = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/[0-9a-f]{32}/", app.url)[1]
    with browser.new_page() as page:
        assert page.goto(app.url).ok
        assert page.goto(origin).status == 403
        expect(page.locator("body")).to_contain_text("Open the full URL")


def test_a_crop_is_compared_across_the_bundled_models(driver, page, write_image):
    driver.upload_files(write_image("a.jpg"))
    driver.run_job("Compare models")
    tiles = page.locator("#comparison button")
    expect(tiles).to_have_text([f"Use {name}" for name in list_bundled_names()])
    for tile in tiles.all():
        expect(tile.locator("img").last).to_have_js_property("naturalWidth", 48)
    driver.press_button("Use desnow")
    expect(page.get_by_label("Model", exact=True)).to_have_value("desnow")
    driver.run_job()
    expect(page.locator("#results button")).to_have_text(["desnow, 100%"])


def test_broken_files_and_names_in_html_stay_text(driver, page, app, write_image, eaformer, tmp_path, caplog):
    good, broken = write_image("<img src=x onerror=document.title=1> &amp;.jpg"), tmp_path / "<b>broken.jpg"
    broken.write_bytes(good.read_bytes()[:-200])
    driver.upload_files(broken, good)
    eaformer("restore", broken, "-m", app.weights)
    reason = caplog.messages[-1].removeprefix(f"error: {broken}: ")
    expect(page.locator("#errors li")).to_have_text([f"{broken.name}: {reason}"])
    expect(page.locator("#uploads .name")).to_have_text([good.name])
    assert page.title() == "EAFormer" and page.locator("img[src=x], b").count() == 0
    assert driver.run_job() == "1 of 1 restored."


def test_every_model_is_offered_and_saving_options_reach_the_file(
    driver, page, app, write_image, run_command
):
    expect(driver.get_button("Restore")).to_be_disabled()
    names = {"own.pth", *(row[0] for row in build_model_table()[1:])}
    assert set(page.locator("#model-0 option").all_text_contents()) == names
    source = write_image("a.jpg")
    driver.upload_files(source)
    driver.run_job()
    page.get_by_text("Saving").click()
    page.get_by_label("Format").select_option("same")
    page.get_by_label("Metadata to keep").select_option("location")
    page.get_by_label("JPEG and WebP quality").fill("80")
    expected = run_command(source, "-m", app.weights, "--format", "same", "--quality", 80, "--keep-location")
    assert driver.download_file() == ("a_own.jpg", expected)
