package control

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
)

// Gateway is what the control socket exposes.
type Gateway interface {
	Status() Status
	Verdicts(yield func(Verdict) bool)
	Device(name string) (Device, bool)
	Forget(name string) bool
	Reload() ([]string, error)
	ReloadCredentials(path string) error
}

// HandleGateway adds the gateway's requests to mux.
func HandleGateway(mux *http.ServeMux, g Gateway) {
	handle(mux, "GET /status", func(*http.Request) (Status, error) { return g.Status(), nil })
	mux.HandleFunc("GET /devices", func(w http.ResponseWriter, _ *http.Request) { writeArray(w, g.Verdicts) })
	handle(mux, "GET /device", func(r *http.Request) (Device, error) {
		device, ok := g.Device(r.FormValue("name"))
		if !ok {
			return device, fmt.Errorf("no device is named %q; `pulsegate devices` lists them", r.FormValue("name"))
		}
		return device, nil
	})
	handle(mux, "POST /forget", func(r *http.Request) (Removed, error) { return Remove(r.URL.Query()["name"], g.Forget), nil })
	handle(mux, "POST /reload", func(*http.Request) (Reloaded, error) { return reloaded(g.Reload()) })
	handleCredentials(mux, g.ReloadCredentials)
}

func handle[T any](mux *http.ServeMux, pattern string, answer func(*http.Request) (T, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		value, err := answer(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		_ = json.NewEncoder(w).Encode(value) // the client notices a short answer
	})
}

// writeArray holds little in memory however long the array, and its reader can begin at once.
func writeArray[T any](w io.Writer, elements iter.Seq[T]) {
	out := bufio.NewWriterSize(w, 64<<10)
	encoder, separator := json.NewEncoder(out), ""
	_ = out.WriteByte('[') // the client notices a short answer
	for element := range elements {
		_, _ = out.WriteString(separator)
		if encoder.Encode(&element) != nil {
			return
		}
		separator = ","
	}
	_ = out.WriteByte(']')
	_ = out.Flush()
}

// An error in mid-stream comes too late for the status line.
const errorTrailer = "Pulsegate-Error"

// StreamResult reads from a handler's header whether it wrote lines, and whether it failed midway.
func StreamResult(header http.Header) (lines bool, err error) {
	if failure := header.Get(errorTrailer); failure != "" {
		err = errors.New(failure)
	}
	return header.Get("Trailer") == errorTrailer, err
}

func handleLines(mux *http.ServeMux, pattern string, stream func(r *http.Request, lines *json.Encoder, flush func() error) error) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", errorTrailer)
		flush := http.NewResponseController(w).Flush
		if flush() != nil {
			return
		}
		lines := json.NewEncoder(w)
		lines.SetEscapeHTML(false)
		if err := stream(r, lines, flush); err != nil {
			w.Header().Set(errorTrailer, err.Error())
		}
	})
}
