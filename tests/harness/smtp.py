"""A real SMTP server, on loopback."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from metroline.local.process import free_port


class Smtp:
    def __init__(self, **options):
        self.port, self.mails, self.recipients = free_port(), [], []
        #: If set, its answer to each mail, which it keeps all the same.
        self.reply = None
        self._options, self._server = options, None

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, ready_timeout=30, **self._options)
        self._server.start()
        return self

    def close(self):
        if self._server:
            self._server.stop()
        self._server = None

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients.append(envelope.rcpt_tos)
        return self.reply or "250 OK"

    @property
    def texts(self):
        return [mail.get_body(("plain",)).get_content() for mail in self.mails]
