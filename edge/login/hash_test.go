package login

import (
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each is of "pa ss". mosquitto_passwd 2.0.11 made the first two, and libargon2
// the third, with the parameters of Mosquitto 2.1.
var written = map[string]Hash{
	"sha512":        "$6$tZlrPUjxPG8q1Y+T$jZk/NZfHAeUii42ZH3w5zEoyibPjLUSDV2sFwP76clvfR4+v3Ksbb7xyKRU6yYj0Wu3CyhU9qMKzphA+7hkfWQ==",
	"sha512-pbkdf2": "$7$101$IHVJbIDhsGh3qVkB$YRC1GrE/TeObJwrd/e0HfNzadpYDTjswslp505dxk79kKFaiE6l89+tIN5Lt2hoqq3d9I2+1OqGN8NnkDCu9Gg==",
	"argon2id":      "$argon2id$v=19$m=47104,t=1,p=1$vBn1P0VSZKIh95kCgJXmcmrgmITaZU8JDBTdgyDw57ac8YcFI3RpVe7jDN1hNU30/TvOn1z0e1KVC+NbjilVtQ$uDCcAEPGWBXcG71HLF+5apbdiky0ptqfIYQ8q5Qe9DNiegKcWy5BWptcMsE1Ph6H8VOiJFvR58BukXRFk9upKQ",
}

func TestEveryHashThatMosquittoWrites(t *testing.T) {
	for scheme, hash := range written {
		if hash.Check() != nil || hash.Scheme() != scheme || !hash.Matches("pa ss") || hash.Matches("pass") {
			t.Errorf("%s: check %v, scheme %q", scheme, hash.Check(), hash.Scheme())
		}
	}
}

func TestUnusableHashIsRefusedAndNotQuoted(t *testing.T) {
	pbkdf2, argon2 := string(written["sha512-pbkdf2"]), string(written["argon2id"])
	for _, hash := range []string{
		"secret", "$2b$10$secret", "$6$secret", pbkdf2[:len(pbkdf2)-8], pbkdf2 + "$secret",
		strings.Replace(pbkdf2, "$101$", "$0$", 1), strings.Replace(pbkdf2, "$101$", "$2000000000$", 1),
		strings.Replace(argon2, "m=47104", "m=4000000", 1), strings.Replace(argon2, "p=1", "p=0", 1),
		argon2[:strings.LastIndex(argon2, "$")+1],
	} {
		err := Hash(hash).Check()
		if err == nil || strings.Contains(err.Error(), "secret") || Hash(hash).Matches("secret") || Hash(hash).Matches("") {
			t.Errorf("%q: %v", hash, err)
		}
	}
}

func FuzzHash(f *testing.F) {
	for _, hash := range written {
		f.Add(string(hash))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if hash := Hash(text); (hash.Check() == nil) != (hash.Scheme() != "") {
			t.Errorf("check says %v of the scheme %q", hash.Check(), hash.Scheme())
		}
	})
}
