"""A pseudoterminal, with what a user would see on it."""

import codecs
import fcntl
import os
import re
import select
import struct
import subprocess
import termios

import pytest

from harness.processes import BIN, PATIENCE, clean_environment, wait_until
from harness.runs import PRIVATE

CODE_OR_CHARACTER = re.compile(r"\x1b\[(\??[\d;]*)([A-Za-z])|[^\x1b]")


class Screen:
    """Knows the few codes that the launcher may send, and refuses any other."""

    def __init__(self, rows, columns):
        self.rows, self.columns = rows, columns
        self.cells = [[]]  # with the rows that have scrolled away; each cell is a character and its style
        self.row = self.column = 0
        self.style = ""

    def lines(self):
        texts = ["".join(character for character, _ in row).rstrip() for row in self.cells]
        return texts if texts[-1] else texts[:-1]

    def styled(self, style):
        return ["".join(character for character, own in row if own == style) for row in self.cells]

    def take(self, text):
        """Returns the start of a code whose end has yet to come."""
        at = 0
        while found := CODE_OR_CHARACTER.match(text, at):
            at = found.end()
            if found[2]:
                self.obey(found[2], found[1])
            else:
                self.put(found[0])
        return text[at:]

    def obey(self, code, argument):
        assert code in "AJKm", f"the code {argument}{code}"
        if code == "m":
            self.style = argument.strip("0")
        elif code == "A":
            self.row -= int(argument)
            assert self.row >= max(0, len(self.cells) - self.rows), "the cursor was sent above the screen"
        else:
            del self.cells[self.row][self.column :]
            if code == "J":
                del self.cells[self.row + 1 :]

    def put(self, character):
        if character == "\r":
            self.column = 0
        elif character == "\b":
            self.column = max(0, self.column - 1)
        elif character == "\n":
            self.row += 1
            self.cells += [[]] * (self.row == len(self.cells))
        else:
            if self.column == self.columns:
                self.put("\r")
                self.put("\n")
            row = self.cells[self.row]
            row += [(" ", "")] * (self.column + 1 - len(row))
            row[self.column] = (character, self.style)
            self.column += 1


class TerminalRun:
    """A 'regroup run' whose three streams are a terminal, unless a shell's redirection follows it."""

    def __init__(self, lab, size, program, options, rows, columns, redirection):
        self.screen = Screen(rows, columns)
        self.decoder = codecs.getincrementaldecoder("utf-8")()
        self.pending = ""
        self.fd, other_end = os.openpty()
        self.resize(rows, columns)
        self.log_path = lab.log_path("terminal")
        words = [BIN / "regroup", "run", "-n", size, *PRIVATE, *options, "--", *program]
        self.popen = subprocess.Popen(
            ["sh", "-c", f'exec "$@" {redirection}', "sh", *map(str, words)],
            env=clean_environment(TERM="xterm", TMPDIR=lab.folder, PYTHONUTF8=1),
            cwd=lab.folder,
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), other_end),
        )
        os.close(other_end)

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self.screen.rows, self.screen.columns = rows, columns

    def read(self, seconds):
        """False at the end."""
        if not select.select([self.fd], [], [], seconds)[0]:
            assert not seconds, f"nothing more came:\n{self.log()}"
            return True
        try:
            text = self.decoder.decode(os.read(self.fd, 1 << 16))
        except OSError:
            return False
        self.pending = self.screen.take(self.pending + text)
        return True

    def lines(self):
        """Those of the members."""
        lines = self.screen.lines()
        first = next((at for at, line in enumerate(lines) if line.startswith("[")), len(lines))
        return lines[first:]

    def await_lines(self, condition):
        wait_until(lambda: self.read(0) and condition(self.lines()), "the terminal shows what is expected")

    def type(self, text):
        os.write(self.fd, text.encode())

    def finish(self, code=0):
        while self.read(PATIENCE):
            continue
        assert self.popen.wait(PATIENCE) == code
        assert (self.pending, self.screen.column, self.screen.style) == ("", 0, "")  # for the shell's prompt
        return self.lines()

    def log(self):
        return "\n".join(self.screen.lines())

    def close(self):
        self.popen.kill()
        self.popen.wait(PATIENCE)
        os.close(self.fd)


@pytest.fixture(name="on_terminal")
def on_terminal_fixture(lab):
    def start(size, program, *options, rows=24, columns=80, redirection=""):
        return lab.adopt(TerminalRun(lab, size, program, options, rows, columns, redirection))

    return start
