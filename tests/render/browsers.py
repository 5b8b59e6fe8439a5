"""Real browsers, driven by Selenium with drivers from the PATH. Neither may look up a host."""

from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from tools import program

DESKTOP, PHONE = (1280, 800), (390, 700)


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = program("chromium", "your system's chromium package"), True
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    service = webdriver.ChromeService(program("chromedriver", "your system's chromium-driver package"))
    return webdriver.Chrome(options, service)


def dark_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program("firefox", "your system's firefox-esr package"), True
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0)
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver", "conda-forge's geckodriver")))


class Tab:
    """Each `selector` is CSS."""

    def __init__(self, driver):
        self.driver, self.errors, self.run = driver, [], driver.execute_script
        driver.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def open(self, path, size):
        viewport = dict(zip(("width", "height"), size, strict=True))
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self.driver.get(path.as_uri())

    def click(self, selector, text=""):
        """By its position, since Firefox can neither scroll to a group of shapes nor find its middle."""
        middle = """
            const e = [...document.querySelectorAll(arguments[0])].find((e) => e.textContent.includes(arguments[1]));
            const [frame, at] = [e.closest("#graph"), e.getBoundingClientRect()];
            const view = frame?.getBoundingClientRect();
            if (frame) frame.scrollBy(at.x - view.x - view.width / 2, at.y - view.y - view.height / 2);
            else e.scrollIntoView({ block: "nearest" });
            const { x, y, width, height } = e.getBoundingClientRect();
            return [x + width / 2, y + height / 2].map(Math.round);
        """
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*self.run(middle, selector, text)).click()
        actions.perform()

    def drag(self, selector, moves):
        at, actions = self.rectangle(selector), ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(int(at["x"] + at["width"] / 2), int(at["y"] + at["height"] / 2))
        actions.pointer_action.pointer_down()
        for move in moves:
            actions.pointer_action.move_by(*move)
        actions.pointer_action.pointer_up()
        actions.perform()

    def type(self, selector, *keys):
        self.driver.find_element(By.CSS_SELECTOR, selector).send_keys(*keys)

    def each(self, selector, expression):
        """For each element `e` that is shown."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.run(f"return {shown}.map((e) => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def text(self, selector):
        return " ".join(self.texts(selector))

    def boxes(self, marks):
        """The first line of each box with these classes."""
        return sorted(self.texts(f".node{marks} text:first-of-type"))

    def rectangle(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")[0]

    def is_within(self, selector, around):
        inner, outer = self.rectangle(selector), self.rectangle(around)
        starts = all(inner[side] >= outer[side] - 1 for side in ("left", "top"))
        return starts and all(inner[side] <= outer[side] + 1 for side in ("right", "bottom"))

    def facts(self, selector):
        rows = f"{selector} > .facts > dt"
        return dict(self.each(rows, "[e.textContent, e.nextElementSibling.innerText.trim()]"))
