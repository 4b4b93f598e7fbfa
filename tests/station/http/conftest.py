import pytest
from browsing import CLASS, DESKTOP, TASK, chromium, tab

import edge_secl


@pytest.fixture(scope="module")
def browser():
    """Not for the session: Playwright keeps an event loop running in the main thread."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Of a phone's size."""
    with tab(browser) as opened:
        yield opened


@pytest.fixture
def desktop(browser):
    with tab(browser, DESKTOP, color_scheme="dark") as opened:
        yield opened


@pytest.fixture
def oddly_named(store):
    edge_secl.rename("amber", CLASS, store, task="lamps")
    edge_secl.rename("lamps", TASK, store)
    return store
