package web

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyLoopbackGoesWithoutAPassword(t *testing.T) {
	for address, open := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true,
		":1": false, "0.0.0.0:1": false, "[::]:1": false, "192.0.2.1:1": false, "localhost.example:1": false,
	} {
		if err := Check(Config{Address: address}); errors.Is(err, ErrNeedsPassword) == open {
			t.Errorf("%s: %v", address, err)
		}
		if err := Check(Config{Address: address, Password: "p"}); err != nil {
			t.Errorf("%s with a password: %v", address, err)
		}
	}
}

func TestAReboundNameIsRefused(t *testing.T) {
	for host, want := range map[string]int{
		"localhost:9883": 200, "127.0.0.1": 200, "[::1]:8000": 200,
		"rebound.example:9883": 403, "127.0.0.1.rebound.example": 403, "0.0.0.0:9883": 403,
	} {
		if got := newGuard("", nil).judge(&http.Request{Host: host}); got != want {
			t.Errorf("%s: %d", host, got)
		}
	}
}

func TestGuessingIsSlowedAndLocksOutNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard("sesame", nil)
		try := func(from, password string, want int) {
			t.Helper()
			request := httptest.NewRequest(http.MethodGet, "/", nil)
			request.SetBasicAuth("anyone", password)
			request.RemoteAddr = from
			if g.judge(request) != want {
				t.Fatalf("%s with %q did not get %d", from, password, want)
			}
		}
		guesser, other := "192.0.2.1:1", "192.0.2.2:1"
		for g.allowance(guesser) == g.allowance(other) {
			g = newGuard("sesame", nil)
		}
		for range freeGuesses {
			try(guesser, "sesame", 200)
			try(guesser, "", 401)
		}
		try("192.0.2.1:2", "sesame", 429)
		try(other, "sesame", 200)
		time.Sleep(guessPeriod)
		try(guesser, "sesame", 200)
	})
}
