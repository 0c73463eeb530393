package tlspsk

// Sizes that the RFCs fix.
const (
	recordHeaderLen     = 5
	handshakeHeaderLen  = 4
	randomLen           = 32
	maxSessionIDLen     = 32
	maxPlaintext        = 1 << 14             // RFC 5246, Section 6.2.1
	maxCiphertext12     = maxPlaintext + 2048 // RFC 5246, Section 6.2.3
	maxCiphertext13     = maxPlaintext + 256  // RFC 8446, Section 5.2
	largestFragmentCode = 4                   // RFC 6066, Section 4
	minRecordSizeLimit  = 64                  // RFC 8449, Section 4
)

// Limits that are our choice.
const (
	// smallRecord is the most plaintext that a server puts in a record. Small
	// devices have buffers of this size, and do not always say so.
	smallRecord = 1024

	// maxHandshake bounds a handshake message, and so what an unauthenticated peer can make
	// us keep. The largest real ones, hellos with post-quantum key shares, are
	// about 2 KiB.
	maxHandshake = 8 << 10

	// maxStalls bounds a run of records that deliver nothing: empty ones,
	// warnings, key updates, tickets and pieces of one handshake message.
	maxStalls = 64

	// maxExtensions bounds the search for duplicates. Browsers send about 20.
	maxExtensions = 64

	// maxOffers bounds a hello's key shares, and its identities. Parsed, a tiny
	// one takes several times its size.
	maxOffers = 32

	// maxIdentities is how many of a TLS 1.3 client's identities are tried.
	maxIdentities = 4

	// maxEarlyData is how much 0-RTT data a server discards before it gives
	// up: twice the allowance that OpenSSL's servers grant.
	maxEarlyData = 32 << 10

	// recordsPerKey is when a TLS 1.3 sender updates its key, short of
	// AES-GCM's limit of 2^24.5 records (RFC 8446, Section 5.5).
	recordsPerKey = 1 << 24
)

type recordType uint8

const (
	recordIgnored          recordType = 0 // never on the wire: a record that was read and dropped
	recordChangeCipherSpec recordType = 20
	recordAlert            recordType = 21
	recordHandshake        recordType = 22
	recordApplicationData  recordType = 23
)

// Handshake message types.
const (
	typeHelloRequest        uint8 = 0
	typeClientHello         uint8 = 1
	typeServerHello         uint8 = 2
	typeNewSessionTicket    uint8 = 4
	typeEncryptedExtensions uint8 = 8
	typeServerKeyExchange   uint8 = 12
	typeServerHelloDone     uint8 = 14
	typeClientKeyExchange   uint8 = 16
	typeFinished            uint8 = 20
	typeKeyUpdate           uint8 = 24
	typeMessageHash         uint8 = 254
)

// Extension numbers.
const (
	extMaxFragmentLength    uint16 = 1      // RFC 6066, Section 4
	extSupportedGroups      uint16 = 10     // RFC 8422, Section 5.1.1
	extPointFormats         uint16 = 11     // RFC 8422, Section 5.1.2
	extEncryptThenMAC       uint16 = 22     // RFC 7366
	extExtendedMasterSecret uint16 = 23     // RFC 7627
	extRecordSizeLimit      uint16 = 28     // RFC 8449
	extPreSharedKey         uint16 = 41     // RFC 8446, Section 4.2.11
	extEarlyData            uint16 = 42     // RFC 8446, Section 4.2.10
	extSupportedVersions    uint16 = 43     // RFC 8446, Section 4.2.1
	extCookie               uint16 = 44     // RFC 8446, Section 4.2.2
	extPSKModes             uint16 = 45     // RFC 8446, Section 4.2.9
	extKeyShare             uint16 = 51     // RFC 8446, Section 4.2.8
	extRenegotiationInfo    uint16 = 0xff01 // RFC 5746
)

// Signals that travel in the list of cipher suites.
const (
	scsvRenegotiation uint16 = 0x00ff // RFC 5746, Section 3.3
	scsvFallback      uint16 = 0x5600 // RFC 7507
)

const (
	compressionNone   uint8 = 0
	pointUncompressed uint8 = 0
	curveTypeNamed    uint8 = 3

	pskModePlain uint8 = 0 // psk_ke
	pskModeDHE   uint8 = 1 // psk_dhe_ke

	updateNotRequested uint8 = 0
	updateRequested    uint8 = 1
)

// Values of ServerHello.random that carry a meaning (RFC 8446, Section 4.1.3).
const (
	downgradedToTLS12 = "DOWNGRD\x01"
	downgradedToTLS11 = "DOWNGRD\x00"
	sentinelOffset    = randomLen - len(downgradedToTLS12)

	helloRetryRandom = "\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91" +
		"\xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c"
)
