package tlspsk

import (
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"time"
)

// An alert is a description from RFC 8446, Section 6. As an error, it is one
// that the peer sent.
type alert uint8

const (
	alertCloseNotify           alert = 0
	alertUnexpectedMessage     alert = 10
	alertBadRecordMAC          alert = 20
	alertRecordOverflow        alert = 22
	alertHandshakeFailure      alert = 40
	alertIllegalParameter      alert = 47
	alertDecodeError           alert = 50
	alertDecryptError          alert = 51
	alertProtocolVersion       alert = 70
	alertInappropriateFallback alert = 86
	alertUserCanceled          alert = 90
	alertNoRenegotiation       alert = 100
	alertMissingExtension      alert = 109
	alertUnsupportedExtension  alert = 110
	alertUnknownPSKIdentity    alert = 115
)

const (
	levelWarning uint8 = 1
	levelFatal   uint8 = 2
)

// alertTimeout is how long a last alert may wait for a peer that does not read.
const alertTimeout = time.Second

func (a alert) Error() string {
	return "the peer sent the alert: " + strings.TrimPrefix(tls.AlertError(a).Error(), "tls: ")
}

func (a alert) level() uint8 {
	if a == alertCloseNotify || a == alertNoRenegotiation {
		return levelWarning
	}
	return levelFatal
}

// receiveAlert returns nil for an alert that the connection survives.
func (c *Conn) receiveAlert(data []byte) error {
	if len(data) != 2 {
		return malformed("alert")
	}
	level, a := data[0], alert(data[1])
	switch {
	case a == alertCloseNotify:
		return io.EOF
	case c.version == tls.VersionTLS13:
		// RFC 8446, Section 6: the level no longer counts.
		if a == alertUserCanceled {
			return nil
		}
	case level == levelWarning:
		return nil
	}
	return a
}

// abort ends the sending half if err is a fault or a fatal alert, and tells the
// peer of a fault. Other errors, such as io.EOF, leave that half open.
func (c *Conn) abort(err error) {
	f, ours := errors.AsType[*fault](err)
	if _, theirs := errors.AsType[alert](err); !ours && !theirs {
		return
	}
	// The deadline also frees the lock from a Write that is stuck.
	_ = c.conn.SetWriteDeadline(time.Now().Add(alertTimeout))
	c.out.Lock()
	defer c.out.Unlock()
	if ours {
		c.sendLastAlert(f.alert)
	}
	c.out.err = err
}

// sendLastAlert is a courtesy: the connection ends whether or not it arrives.
func (c *Conn) sendLastAlert(a alert) {
	if c.out.err == nil {
		c.queue(recordAlert, []byte{a.level(), byte(a)})
		_ = c.flush()
	}
}
