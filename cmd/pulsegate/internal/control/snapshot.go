package control

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"
)

// HandleSnapshots adds the request for a copy of a database, which open makes.
func HandleSnapshots(mux *http.ServeMux, open func(ctx context.Context, name string) (*os.File, error)) {
	mux.HandleFunc("GET /snapshot", func(w http.ResponseWriter, r *http.Request) {
		file, err := open(r.Context(), r.FormValue("name"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		defer file.Close()
		http.ServeContent(w, r, "", time.Time{}, file)
	})
}

// Snapshot passes a consistent copy of one of the gateway's databases to use.
func (c Client) Snapshot(ctx context.Context, name string, use func(name string, size int64, content io.Reader) error) error {
	response, err := c.send(ctx, "GET /snapshot", url.Values{"name": {name}})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return use(name, response.ContentLength, response.Body)
}
