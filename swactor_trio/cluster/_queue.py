"""The order of one key's messages, saved and unsaved. All of it is pure.

The table is the truth about saved mail. A key reads a page of it, and reads again only when all of
that page is handled and saved, so no row is read twice.

An ask from a durable actor is not saved, and must not overtake what that actor saved before. So it
names the id of the last send before it. While the store may hold mail that was not read, the ask is
*blocked*, and so is everything behind it. A read that began after it came frees it, unless the page
ended short of that id. The page's sends then go before or behind it, by their ids.
"""

from collections import deque

from ._turns import Letter, SavedLetter


class Queue:
    """What waits for one key."""

    __slots__ = ("blocked", "letters", "open_mail", "reading", "reads", "unread")

    def __init__(self) -> None:
        self.letters: deque[Letter] = deque()
        self.blocked = 0
        self.unread = True
        """Whether the store may hold mail that no read will bring, of those begun so far."""
        self.reading = False
        self.reads = 0
        self.open_mail = 0
        """How much mail has been read, and is not yet handled and saved."""

    def add(self, letter: Letter, stuck: bool) -> None:
        """Queue an unsaved message. If the key is `stuck`, a send that it cannot load waits."""
        if letter.after and (self.unread or self.reading or stuck):
            letter.reads = self.reads
            self.blocked += 1
            self.unread = True
        else:
            letter.after = 0
        self.letters.append(letter)

    def take(self) -> Letter | None:
        """Return the next message, unless there is none or it is blocked."""
        letters = self.letters
        return letters.popleft() if letters and not letters[0].after else None

    def begin_read(self) -> None:
        self.unread, self.reading = False, True
        self.reads += 1

    def end_read(
        self, sends: list[SavedLetter], timers: list[SavedLetter], reach: float, stuck: bool
    ) -> list[Letter]:
        """Queue a page that holds every send up to id `reach`.

        If the next send is `stuck`, return the messages that would have to follow it.
        """
        self.reading = False
        self.open_mail += len(sends) + len(timers)
        if not self.blocked:
            self.letters += [*timers, *sends]
            return []
        page, merged, refused = deque(sends), deque[Letter](timers), []
        passable = True
        for letter in self.letters:
            if letter.after:
                while passable and page and page[0].id <= letter.after:
                    merged.append(page.popleft())
                if letter.reads == self.reads or (letter.after > reach and not stuck):
                    passable = False
                else:
                    self.blocked -= 1
                    if letter.after > reach:
                        refused.append(letter)
                        continue
                    letter.after = 0
            merged.append(letter)
        if passable:
            merged += page
        else:  # Behind a blocked message, they would keep the read that frees it from beginning.
            self.open_mail -= len(page)
            self.unread = True
        self.letters = merged
        return refused

    def forget_mail(self) -> None:
        """Take out the saved mail, to be read again."""
        unsaved = deque(letter for letter in self.letters if type(letter) is not SavedLetter)
        self.open_mail -= len(self.letters) - len(unsaved)
        self.letters, self.unread = unsaved, True

    def clear(self) -> list[Letter]:
        """Empty it, and return the messages that are not saved."""
        self.forget_mail()
        unsaved = list(self.letters)
        self.letters.clear()
        self.blocked, self.unread = 0, False
        return unsaved
