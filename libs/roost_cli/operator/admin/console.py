"""The link that signs in to the console. It is a secret, so it goes to the terminal and never to a log."""

from datetime import UTC, datetime

from roost_platform.sign_in import LIFETIME, sign_in_token


def console_link(server: str, operator_token: str) -> str:
    # A browser sends no fragment, so no proxy's log gets the token either.
    return f"{server}/console/#token={sign_in_token(operator_token, datetime.now(UTC) + LIFETIME)}"
