package link

import (
	"fmt"
	"strings"

	mochi "github.com/mochi-mqtt/server/v2/packets"
)

// Code is a reason code of MQTT 5 (2.4). Older versions' codes are translated.
type Code byte

// The codes that callers act on.
const (
	Unspecified            Code = 0x80
	ImplementationSpecific Code = 0x83
	UnsupportedVersion     Code = 0x84
	BadClientID            Code = 0x85
	BadCredentials         Code = 0x86
	NotAuthorized          Code = 0x87
	Unavailable            Code = 0x88
	Busy                   Code = 0x89
	Banned                 Code = 0x8A
	ShuttingDown           Code = 0x8B
	TakenOver              Code = 0x8E
	TopicInvalid           Code = 0x90
	TooLarge               Code = 0x95
	QuotaExceeded          Code = 0x97
	PayloadInvalid         Code = 0x99
	RetainUnsupported      Code = 0x9A
	QoSUnsupported         Code = 0x9B
)

var codeWords = func() map[Code]string {
	words := map[Code]string{}
	for _, c := range []mochi.Code{
		mochi.CodeDisconnect, mochi.ErrUnspecifiedError, mochi.ErrMalformedPacket, mochi.ErrProtocolViolation,
		mochi.ErrImplementationSpecificError, mochi.ErrUnsupportedProtocolVersion, mochi.ErrClientIdentifierNotValid,
		mochi.ErrBadUsernameOrPassword, mochi.ErrNotAuthorized, mochi.ErrServerUnavailable, mochi.ErrServerBusy, mochi.ErrBanned,
		mochi.ErrServerShuttingDown, mochi.ErrBadAuthenticationMethod, mochi.ErrKeepAliveTimeout, mochi.ErrSessionTakenOver,
		mochi.ErrTopicFilterInvalid, mochi.ErrTopicNameInvalid, mochi.ErrPacketIdentifierInUse, mochi.ErrReceiveMaximum,
		mochi.ErrPacketTooLarge, mochi.ErrMessageRateTooHigh, mochi.ErrQuotaExceeded, mochi.ErrAdministrativeAction,
		mochi.ErrPayloadFormatInvalid, mochi.ErrRetainNotSupported, mochi.ErrQosNotSupported, mochi.ErrUseAnotherServer,
		mochi.ErrServerMoved, mochi.ErrConnectionRateExceeded, mochi.ErrMaxConnectTime,
	} {
		words[Code(c.Code)] = c.Reason
	}
	return words
}()

// Refusal is a broker's rejection, in CONNACK, PUBACK or DISCONNECT.
type Refusal struct {
	Code   Code
	Reason string // the broker's own text, if any
	// Foreseen marks a refusal that the caller worked out from the broker's stated limits.
	Foreseen bool
}

func (r *Refusal) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s (0x%02X)", codeWords[r.Code], byte(r.Code)))
	if r.Reason != "" {
		text += fmt.Sprintf(": %.120q", r.Reason)
	}
	return text
}

// oldRefusal translates a return code of MQTT 3.1.1 (3.2.2.3).
func oldRefusal(code byte) *Refusal {
	if code >= 1 && code <= 5 {
		return &Refusal{Code: []Code{UnsupportedVersion, BadClientID, Unavailable, BadCredentials, NotAuthorized}[code-1]}
	}
	return &Refusal{Code: max(Code(code), Unspecified)}
}
