/* More arguments: VERSION [SUITE], 1.2 or 1.3 and a name. */
#include <wolfssl/options.h>
#include <wolfssl/ssl.h>

#include "pipe.h"

static WOLFSSL *ssl;

static unsigned int credentials(WOLFSSL *unused, const char *hint, char *id_out, unsigned int id_max, unsigned char *key_out, unsigned int key_max) {
	(void)unused, (void)hint;
	if (key_len > key_max) return 0;
	snprintf(id_out, id_max, "%s", identity);
	memcpy(key_out, key, key_len);
	return key_len;
}

static int checked(const char *step, int result) {
	if (result > 0) return result;
	int cause = wolfSSL_get_error(ssl, result);
	if (cause != WOLFSSL_ERROR_WANT_READ && cause != WOLFSSL_ERROR_WANT_WRITE) fail(step, cause);
	return AGAIN;
}

static void tls_connect(int fd, char **more_args) {
	wolfSSL_Init();
	WOLFSSL_CTX *context = wolfSSL_CTX_new(strcmp(more_args[0], "1.3") == 0 ? wolfTLSv1_3_client_method() : wolfTLSv1_2_client_method());
	wolfSSL_CTX_set_psk_client_callback(context, credentials);
	if (more_args[1] && wolfSSL_CTX_set_cipher_list(context, more_args[1]) != WOLFSSL_SUCCESS) fail("suite", 0);
	ssl = wolfSSL_new(context);
	wolfSSL_set_fd(ssl, fd);
	checked("handshake", wolfSSL_connect(ssl));
}

static int tls_read(unsigned char *buf, size_t len) { return checked("read", wolfSSL_read(ssl, buf, len)); }

static int tls_write(const unsigned char *buf, size_t len) { return checked("write", wolfSSL_write(ssl, buf, len)); }
